// Package turns is a lock for each of any number of keys.
package turns

import (
	"context"
	"sync"
)

// Turns keeps nothing for a key that is free. The zero value is ready to use.
type Turns[K comparable] struct {
	// taken maps a key to a channel that is closed when its turn ends.
	taken sync.Map
}

// Take waits until nobody has the key's turn, or ctx ends. It always returns
// a leave, which may be called more than once.
func (t *Turns[K]) Take(ctx context.Context, key K) (leave func(), err error) {
	for ended := make(chan struct{}); ctx.Err() == nil; {
		other, taken := t.taken.LoadOrStore(key, ended)
		if !taken {
			return sync.OnceFunc(func() {
				t.taken.Delete(key)
				close(ended)
			}), nil
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
		}
	}
	return func() {}, ctx.Err()
}

// Taken reports whether anyone has the key's turn.
func (t *Turns[K]) Taken(key K) bool {
	_, taken := t.taken.Load(key)
	return taken
}
