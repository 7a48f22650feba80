package send

import (
	"context"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// An Outcome is how a signal ended.
type Outcome struct {
	ID string `json:"id"`
	// Phase is empty for a signal that expired before it was seen to end.
	Phase store.Phase `json:"phase"`
	Error string      `json:"error,omitempty"`
}

const (
	watchedAtOnce = 500
	watchEvery    = 200 * time.Millisecond
)

// Wait reports each of these distinct signals once it is terminal or blocked.
// It waits out trouble with the database, and fails only when ctx ends.
func Wait(ctx context.Context, st *store.Store, ids []string, log zerolog.Logger, report func(Outcome)) error {
	trouble := pace.Trouble{Log: log, Doing: "read the signals"}
	for watched := range slices.Chunk(slices.Clone(ids), watchedAtOnce) {
		for {
			outcomes, err := readOutcomes(ctx, st, watched)
			if ctx.Err() == nil {
				trouble.Report(err)
			}
			if err == nil {
				watched = slices.DeleteFunc(watched, func(id string) bool {
					outcome, found := outcomes[id]
					if !found {
						outcome = Outcome{ID: id, Error: "it expired before its outcome was read"}
					}
					over := !found || outcome.Phase.Terminal() || outcome.Phase == store.Blocked
					if over {
						report(outcome)
					}
					return over
				})
			}
			if len(watched) == 0 {
				break
			}
			if !pace.Sleep(ctx, watchEvery) {
				return context.Cause(ctx)
			}
		}
	}
	return nil
}

func readOutcomes(ctx context.Context, st *store.Store, ids []string) (map[string]Outcome, error) {
	outcomes := map[string]Outcome{}
	for after := ""; ; {
		page, err := st.List(ctx, store.Filter{IDs: ids}, after, len(ids))
		if err != nil {
			return nil, err
		}
		for _, signal := range page.Signals {
			outcome := Outcome{ID: signal.ID, Phase: signal.Phase}
			if n := len(signal.History); n > 0 && signal.Phase != store.Completed {
				outcome.Error = signal.History[n-1].Error
			}
			if signal.CancelReason != "" {
				outcome.Error = wire.WhyCancelled(signal.CancelReason)
			}
			outcomes[signal.ID] = outcome
		}
		after = page.Next
		if after == "" {
			return outcomes, nil
		}
	}
}
