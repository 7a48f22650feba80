package worker

import (
	"context"
	"fmt"
	"sync"

	"github.com/signal-spindle/spindle/store"
)

// A kindGate keeps a pool from claiming a kind that has no free slot, or whose route cannot be started.
type kindGate struct {
	limits map[string]KindLimits
	// suspensions has one for each route. The map never changes.
	suspensions map[string]*suspension

	mu sync.Mutex
	// spinning counts the spins of each kind that has Slots, and the claims on their way.
	spinning map[string]int
	// unchanged ends, and is replaced, when a kind that was full has room.
	unchanged context.Context
	change    context.CancelFunc
}

func newKindGate(limits map[string]KindLimits, handler *Mux) *kindGate {
	g := &kindGate{limits: limits, suspensions: map[string]*suspension{}, spinning: map[string]int{}}
	g.unchanged, g.change = context.WithCancel(context.Background())
	for kind := range handler.routes {
		g.suspensions[kind] = newSuspension()
		g.suspensions[kind].scope = fmt.Sprintf(" of the kind %q", kind)
	}
	return g
}

// claim passes do the room that there is, or nil if no kind is limited. What do reserves and does not claim is given back.
func (g *kindGate) claim(do func(store.Room) ([]*store.Claim, error)) ([]*store.Claim, error) {
	if !g.limitsAny() {
		return do(nil)
	}
	r := reservation{g, map[string]int{}}
	claims, err := do(r)
	for _, c := range claims {
		r.taken[c.Signal.Kind]--
	}
	for kind, unused := range r.taken {
		for range unused {
			g.leave(kind)
		}
	}
	return claims, err
}

func (g *kindGate) limitsAny() bool {
	for _, limits := range g.limits {
		if limits.Slots > 0 {
			return true
		}
	}
	for _, s := range g.suspensions {
		if s.active() {
			return true
		}
	}
	return false
}

// A reservation is the [store.Room] of one claim.
type reservation struct {
	*kindGate
	taken map[string]int
}

func (r reservation) Full() (kinds []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for kind := range r.spinning {
		if r.isFull(kind) {
			kinds = append(kinds, kind)
		}
	}
	for kind, s := range r.suspensions {
		if s.active() && !s.onTrial.Load() {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

func (r reservation) Take(kind string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s := r.suspensions[kind]; r.isFull(kind) || s != nil && s.active() && !s.onTrial.Swap(false) {
		return false
	}
	if r.limits[kind].Slots > 0 {
		r.spinning[kind]++
	}
	r.taken[kind]++
	return true
}

// isFull reports whether a kind has Slots, and none of them free. The caller holds mu.
func (g *kindGate) isFull(kind string) bool {
	slots := g.limits[kind].Slots
	return slots > 0 && g.spinning[kind] >= slots
}

// leave frees the room of a spin that has ended.
func (g *kindGate) leave(kind string) {
	if g.limits[kind].Slots == 0 {
		return
	}
	g.mu.Lock()
	wasFull := g.isFull(kind)
	g.spinning[kind]--
	g.mu.Unlock()
	if wasFull {
		g.wake()
	}
}

// moreRoom returns a context that ends when a claim might take what it cannot now.
func (g *kindGate) moreRoom() context.Context {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.unchanged
}

func (g *kindGate) wake() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.change()
	g.unchanged, g.change = context.WithCancel(context.Background())
}
