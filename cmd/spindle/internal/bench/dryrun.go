package bench

import (
	"context"
	"fmt"
	"strconv"

	"github.com/signal-spindle/spindle/store"
)

// dryRunQueues is more than the server will merge in order by itself.
const dryRunQueues = 250

// dryRun measures the keys that a bulk action examines, at two sizes: the cost of a signal must not grow with their number.
func (r *run) dryRun(ctx context.Context) error {
	return r.inScratch(ctx, func(s scratch) error {
		stored := 0
		for _, n := range []int{r.Signals / 10, r.Signals} {
			r.say("a dry run of %d signals over %d queues", n, dryRunQueues)
			if err := s.spread(ctx, stored, n); err != nil {
				return err
			}
			stored = n
			keys, err := r.keysExaminedBy(ctx, s, func(st *store.Store) error {
				summary, err := st.CancelAll(ctx, store.Filter{Phases: []store.Phase{store.Pending}}, true)
				if err == nil && summary.Changed != n {
					return fmt.Errorf("of %d signals, the dry run found %d", n, summary.Changed)
				}
				return err
			})
			if err != nil {
				return err
			}
			r.report.addChecked(fmt.Sprintf("Dry run over %d queues, %d signals", dryRunQueues, n), float64(keys)/float64(n), "keys/signal", atMost(3))
		}
		return nil
	})
}

// spread submits the signals with these numbers to the queues in turn.
func (s scratch) spread(ctx context.Context, from, to int) error {
	for ; from < to; from += submitChunk {
		reqs := make([]store.Request, min(submitChunk, to-from))
		for i := range reqs {
			reqs[i] = store.Request{Queue: queue + strconv.Itoa((from+i)%dryRunQueues), Payload: payload}
		}
		if _, err := s.store.SubmitBatch(ctx, reqs); err != nil {
			return err
		}
	}
	return nil
}
