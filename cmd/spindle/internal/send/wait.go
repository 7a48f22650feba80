package send

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// An Outcome is how a signal ended.
type Outcome struct {
	ID string `json:"id"`
	// Phase is empty for a signal that expired before it was seen to end.
	Phase         store.Phase     `json:"phase"`
	Error         string          `json:"error,omitempty"`
	Output        json.RawMessage `json:"output,omitempty"`
	OutputDropped string          `json:"outputDropped,omitempty"`
}

// awaitedAtOnce bounds the goroutines. The store reads for all of them together.
const awaitedAtOnce = 500

// Wait reports each of these distinct signals, one at a time, once it is terminal or
// blocked. It waits out trouble with the database until ctx ends.
func Wait(ctx context.Context, st *store.Store, ids []string, report func(Outcome)) error {
	var reporting sync.Mutex
	waiters, waiting := errgroup.WithContext(ctx)
	waiters.SetLimit(awaitedAtOnce)
	for _, id := range ids {
		waiters.Go(func() error {
			outcome, err := await(waiting, st, id)
			if err != nil {
				return cmp.Or(context.Cause(ctx), err)
			}
			reporting.Lock()
			defer reporting.Unlock()
			report(outcome)
			return nil
		})
	}
	return waiters.Wait()
}

func await(ctx context.Context, st *store.Store, id string) (Outcome, error) {
	if err := ctx.Err(); err != nil {
		return Outcome{}, err
	}
	signal, err := st.Await(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		return Outcome{ID: id, Error: "it expired before its outcome was read"}, nil
	}
	outcome := Outcome{ID: id, Phase: signal.Phase, Output: signal.Output, OutputDropped: signal.OutputDropped}
	switch n := len(signal.History); {
	case signal.CancelReason != "":
		outcome.Error = wire.WhyCancelled(signal.CancelReason)
	case n > 0 && signal.Phase != store.Completed:
		outcome.Error = signal.History[n-1].Error
	}
	return outcome, err
}
