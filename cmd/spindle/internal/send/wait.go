package send

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// An Outcome is how a signal ended.
type Outcome struct {
	ID string `json:"id"`
	// Phase is empty for a signal that expired before it was seen to end.
	Phase            store.Phase     `json:"phase"`
	Error            string          `json:"error,omitempty"`
	Output           json.RawMessage `json:"output,omitempty"`
	OutputDropped    string          `json:"outputDropped,omitempty"`
	FollowUpsDropped string          `json:"followUpsDropped,omitempty"`
}

func outcomeOf(signal store.Signal) Outcome {
	outcome := Outcome{ID: signal.ID, Phase: signal.Phase, Output: signal.Output, OutputDropped: signal.OutputDropped, FollowUpsDropped: signal.FollowUpsDropped}
	switch n := len(signal.History); {
	case signal.CancelReason != "":
		outcome.Error = wire.Cancellation(signal)
	case n > 0 && signal.Phase != store.Completed:
		outcome.Error = signal.History[n-1].Error
	}
	return outcome
}

func expired(id string) Outcome {
	return Outcome{ID: id, Error: "it expired before its outcome was read"}
}

const (
	watchedAtOnce = 500
	pollEvery     = 200 * time.Millisecond
)

// await reports each of these distinct signals, one at a time, once it is terminal or
// blocked. It waits out trouble with the database until ctx ends.
func await(ctx context.Context, st *store.Store, ids []string, report func(Outcome)) error {
	var reporting sync.Mutex
	waiters, waiting := errgroup.WithContext(ctx)
	waiters.SetLimit(watchedAtOnce)
	for _, id := range ids {
		waiters.Go(func() error {
			if waiting.Err() != nil {
				return context.Cause(waiting)
			}
			signal, err := st.Await(waiting, id)
			outcome := outcomeOf(signal)
			if errors.Is(err, store.ErrNotFound) {
				outcome = expired(id)
			} else if err != nil {
				return cmp.Or(context.Cause(waiting), err)
			}
			reporting.Lock()
			defer reporting.Unlock()
			report(outcome)
			return nil
		})
	}
	return waiters.Wait()
}

// poll is await without the outputs. For thousands of signals its listings cost less than a change stream.
func poll(ctx context.Context, st *store.Store, ids []string, log zerolog.Logger, report func(Outcome)) error {
	trouble := pace.Trouble{Log: log, Doing: "read the signals"}
	for watched := range slices.Chunk(ids, watchedAtOnce) {
		for {
			var err error
			watched, err = reportEnded(ctx, st, watched, report)
			if ctx.Err() == nil {
				trouble.Report(err)
			}
			if len(watched) == 0 {
				break
			}
			if !pace.Sleep(ctx, pollEvery) {
				return context.Cause(ctx)
			}
		}
	}
	return nil
}

// reportEnded lists the signals once, and returns those that it has not reported.
func reportEnded(ctx context.Context, st *store.Store, ids []string, report func(Outcome)) (rest []string, err error) {
	outcomes := map[string]Outcome{}
	for signal, err := range st.All(ctx, store.Filter{IDs: ids}) {
		if err != nil {
			return ids, err
		}
		outcomes[signal.ID] = outcomeOf(signal)
	}
	for _, id := range ids {
		switch outcome, found := outcomes[id]; {
		case !found:
			report(expired(id))
		case outcome.Phase.Terminal() || outcome.Phase == store.Blocked:
			report(outcome)
		default:
			rest = append(rest, id)
		}
	}
	return rest, nil
}
