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
	// claiming is held for each claim while any kind is limited, so that two cannot take the same room.
	claiming sync.Mutex

	mu sync.Mutex
	// spinning counts the spins of each kind that has Slots.
	spinning map[string]int
	// unchanged ends, and is replaced, when a limited kind gets more room.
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

// claim passes do the room of each kind that is limited, and counts what it claims.
func (g *kindGate) claim(do func(room map[string]int) ([]*store.Claim, error)) ([]*store.Claim, error) {
	if len(g.room()) == 0 {
		return do(nil)
	}
	g.claiming.Lock()
	defer g.claiming.Unlock()
	claims, err := do(g.room())
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, c := range claims {
		if kind := c.Signal.Kind; g.limits[kind].Slots > 0 {
			g.spinning[kind]++
		}
		if s := g.suspensions[c.Signal.Kind]; s != nil {
			s.onTrial.Store(false)
		}
	}
	return claims, err
}

func (g *kindGate) room() map[string]int {
	g.mu.Lock()
	defer g.mu.Unlock()
	room := map[string]int{}
	for kind, limits := range g.limits {
		if limits.Slots > 0 {
			room[kind] = limits.Slots - g.spinning[kind]
		}
	}
	for kind, s := range g.suspensions {
		switch left, limited := room[kind]; {
		case !s.active():
		case s.onTrial.Load() && (!limited || left > 0):
			room[kind] = 1
		default:
			room[kind] = 0
		}
	}
	return room
}

// leave notes the end of a spin.
func (g *kindGate) leave(kind string) {
	if g.limits[kind].Slots == 0 {
		return
	}
	g.mu.Lock()
	g.spinning[kind]--
	g.mu.Unlock()
	g.wake()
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
