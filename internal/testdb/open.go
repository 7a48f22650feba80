package testdb

import (
	"context"
	"errors"
	"time"

	"github.com/signal-spindle/spindle/store"
)

// Open is [store.Open] for a server that is known to be there.
func Open(ctx context.Context, cfg store.Config) (*store.Store, error) {
	return Reach(func() (*store.Store, error) { return store.Open(ctx, cfg) })
}

// Reach repeats open while it finds no server. A store gives its first contact a
// few seconds, which a machine that runs many tests at once can take longer than.
func Reach(open func() (*store.Store, error)) (*store.Store, error) {
	for began := time.Now(); ; {
		st, err := open()
		if !errors.Is(err, store.ErrUnreachable) || time.Since(began) > operationTimeout {
			return st, err
		}
	}
}
