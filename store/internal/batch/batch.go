// Package batch turns concurrent calls into few large ones, the way a database
// groups its commits: a lone call goes at once, and those that arrive meanwhile
// go together.
package batch

import (
	"context"
	"sync"
	"time"
)

// patience is how long a batch may hold up those behind it. One that waits on a
// locked document must not stop calls that have nothing to do with it.
const patience = 250 * time.Millisecond

// A Group batches calls of [Group.Do]. It runs goroutines only while it has work.
type Group[In, Out any] struct {
	// Run handles a batch, and answers each item as soon as it can. Only the first answer to an item counts.
	Run func(items []In, answer func(i int, out Out))
	// Size is the most items in a batch, and Parallel the most batches at once.
	Size, Parallel int
	// Bytes, if set, weighs an item. A batch of several then has MaxBytes at most.
	Bytes    func(In) int
	MaxBytes int
	// Expect, if set, says how many items tend to come with this one. A batch that
	// it leads waits a moment for as many.
	Expect func(In) int

	mu      sync.Mutex
	waiting []*call[In, Out]
	running int
	forming bool // a runner has yet to take its batch
	// gathered, if set, is closed when expected items are waiting.
	gathered chan struct{}
	expected int
}

// AtOnce makes a [Group.Run] of a function that returns all its results together, in order.
func AtOnce[In, Out any](run func([]In) []Out) func([]In, func(int, Out)) {
	return func(items []In, answer func(int, Out)) {
		for i, out := range run(items) {
			answer(i, out)
		}
	}
}

type call[In, Out any] struct {
	ctx context.Context
	in  In
	out chan Out
}

// Do adds in to the next batch and waits for its result. If ctx ends first, the
// item may or may not have been run.
func (g *Group[In, Out]) Do(ctx context.Context, in In) (out Out, err error) {
	c := &call[In, Out]{ctx: ctx, in: in, out: make(chan Out, 1)}
	g.mu.Lock()
	g.waiting = append(g.waiting, c)
	if g.gathered != nil && len(g.waiting) >= g.expected {
		close(g.gathered)
		g.gathered = nil
	}
	g.dispatch()
	g.mu.Unlock()

	select {
	case out = <-c.out:
		return out, nil
	case <-ctx.Done():
		return out, ctx.Err()
	}
}

// dispatch starts a runner if there is work and room for one. The caller holds mu.
func (g *Group[In, Out]) dispatch() {
	if len(g.waiting) > 0 && g.running < g.Parallel && !g.forming {
		g.running++
		g.forming = true
		go g.runBatch()
	}
}

func (g *Group[In, Out]) runBatch() {
	makeRoom := sync.OnceFunc(func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.running--
		g.dispatch()
	})
	defer makeRoom()
	defer time.AfterFunc(patience, makeRoom).Stop()

	var calls []*call[In, Out]
	var items []In
	for _, c := range g.take() {
		if c.ctx.Err() == nil {
			calls, items = append(calls, c), append(items, c.in)
		}
	}
	if len(items) == 0 {
		return
	}
	g.Run(items, func(i int, out Out) {
		select {
		case calls[i].out <- out:
		default:
		}
	})
}

// take returns the next batch, once it has what it expects.
func (g *Group[In, Out]) take() []*call[In, Out] {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.awaitExpected()
	n := g.fitting()
	calls := g.waiting[:n:n]
	g.waiting = append([]*call[In, Out](nil), g.waiting[n:]...)
	g.forming = false
	g.dispatch()
	return calls
}

// fitting returns how many of the waiting calls make a batch. The caller holds mu.
func (g *Group[In, Out]) fitting() int {
	n := min(len(g.waiting), g.Size)
	for i, bytes := 0, 0; g.Bytes != nil && i < n; i++ {
		if bytes += g.Bytes(g.waiting[i].in); bytes > g.MaxBytes {
			return max(i, 1)
		}
	}
	return n
}

// linger is the longest that a batch waits for the items that it expects.
const linger = 2 * time.Millisecond

// awaitExpected lets go of mu, which the caller holds, while it waits.
func (g *Group[In, Out]) awaitExpected() {
	if g.Expect == nil {
		return
	}
	g.expected = min(g.Expect(g.waiting[0].in), g.Size)
	if len(g.waiting) >= g.expected {
		return
	}
	gathered := make(chan struct{})
	g.gathered = gathered
	g.mu.Unlock()
	select {
	case <-gathered:
	case <-time.After(linger):
	}
	g.mu.Lock()
	g.gathered = nil
}
