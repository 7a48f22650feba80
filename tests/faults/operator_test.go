package faults_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/tests/internal/check"
	"github.com/signal-spindle/spindle/tests/internal/ledger"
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

// startApprover approves most of what awaits approval, and rejects the rest. stop returns every try that it made.
func (r *run) startApprover(dice *rand.Rand) (stop func() []check.Decision) {
	ctx, cancel := context.WithCancel(context.Background())
	var working sync.WaitGroup
	var decisions []check.Decision
	decided := map[string]store.Action{}
	working.Go(func() {
		for pace.Sleep(ctx, 500*time.Millisecond) {
			for signal, err := range r.store.All(ctx, store.Filter{AwaitingApproval: true}) {
				if err != nil {
					continue
				}
				if decided[signal.ID] == "" {
					decided[signal.ID] = store.ActionApprove
					if dice.IntN(5) == 0 {
						decided[signal.ID] = store.ActionCancel
					}
				}
				d := check.Decision{Signal: signal.ID, Action: decided[signal.ID], Sent: ledger.Now()}
				report, err := r.store.Act(ctx, store.Decision{Action: d.Action, Seen: []store.Sighting{signal.Sighting()}})
				d.Confirmed = err == nil && report.Refusal == nil
				decisions = append(decisions, d)
			}
		}
	})
	stop = func() []check.Decision {
		cancel()
		working.Wait()
		return decisions
	}
	r.Cleanup(func() { stop() })
	return stop
}
