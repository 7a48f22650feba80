package worker

import (
	"context"

	"github.com/signal-spindle/spindle/internal/turns"
	"github.com/signal-spindle/spindle/store"
)

// busyTargets has the targets on which a pool's handlers are running. The database keeps
// claims on a target apart, but a handler that ignores its context can outlast its claim.
// The pool that has such a handler knows, and starts no other on that target.
type busyTargets struct{ running turns.Turns[target] }

type target struct{ queue, name string }

// enter waits until no handler of the pool is on the signal's target, or ctx ends.
// leave may be called more than once.
func (b *busyTargets) enter(ctx context.Context, signal *store.Signal) (leave func()) {
	if signal.Target == "" {
		return func() {}
	}
	leave, _ = b.running.Take(ctx, target{signal.Queue, signal.Target}) // once ctx has ended, no handler begins
	return leave
}
