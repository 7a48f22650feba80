package worker

import (
	"context"
	"sync"

	"github.com/signal-spindle/spindle/store"
)

// busyTargets has the targets on which a pool's handlers are running. The database keeps
// claims on a target apart, but a handler that ignores its context can outlast its claim.
// The pool that has such a handler knows, and starts no other on that target.
type busyTargets struct {
	// running maps a target to a channel that is closed when its handler returns.
	running sync.Map
}

type target struct{ queue, name string }

// enter waits until no handler of the pool is on the signal's target, or ctx ends.
// leave may be called more than once.
func (b *busyTargets) enter(ctx context.Context, signal *store.Signal) (leave func()) {
	key := target{signal.Queue, signal.Target}
	for key.name != "" && ctx.Err() == nil {
		returned := make(chan struct{})
		other, busy := b.running.LoadOrStore(key, returned)
		if !busy {
			return sync.OnceFunc(func() {
				b.running.Delete(key)
				close(returned)
			})
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
		}
	}
	return func() {}
}
