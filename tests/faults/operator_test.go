package faults_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/tests/internal/check"
)

// startOperator retries each review that has a step in doubt, and says of half
// that the step happened. stop returns every retry that it tried to make.
func (r *run) startOperator(dice *rand.Rand) (stop func() []check.Retry) {
	ctx, cancel := context.WithCancel(context.Background())
	var working sync.WaitGroup
	var retries []check.Retry
	// A retry whose outcome is unknown is made again as it was, so the checker knows which was stored.
	decided := map[check.Claim]check.Retry{}
	working.Go(func() {
		for pace.Sleep(ctx, 500*time.Millisecond) {
			for review, err := range r.store.All(ctx, store.Filter{Review: true}) {
				if err != nil || len(review.StepsBegun) == 0 {
					continue
				}
				claim := check.Claim{Signal: review.ID, Fence: review.Fence}
				retry, known := decided[claim]
				if !known {
					retry.Claim = claim
					if dice.IntN(2) == 0 {
						retry.StepsDone = review.StepsBegun
					}
					decided[claim], retries = retry, append(retries, retry)
				}
				// After an error the review is still there for the next round, or else the retry was stored.
				_, _ = r.store.Act(ctx, store.Decision{
					Action: store.ActionRetry, Seen: []store.Sighting{review.Sighting()}, StepsDone: retry.StepsDone, Rerun: true,
				})
			}
		}
	})
	stop = func() []check.Retry {
		cancel()
		working.Wait()
		return retries
	}
	r.Cleanup(func() { stop() })
	return stop
}
