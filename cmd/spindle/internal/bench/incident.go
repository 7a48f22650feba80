package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/store"
)

// The cases here are what an incident asks of the distributor and of an operator. Both should keep up with the drain.

func (r *run) incidentSize() int { return min(r.Signals, 10_000) }

// reclaim times one sweep that finds the claims of a dead fleet.
func (r *run) reclaim(ctx context.Context) error {
	main, err := r.mainDrain(ctx)
	if err != nil {
		return err
	}
	n := r.incidentSize()
	name := fmt.Sprintf("Reclaim, %d claims", n)
	r.say("%s", name)
	return r.inScratch(ctx, func(s scratch) error {
		timing := store.Timing{Heartbeat: 100 * time.Millisecond, ReclaimAfter: 300 * time.Millisecond, AckTimeout: 300 * time.Millisecond}
		if err := s.fill(ctx, n, 0); err != nil {
			return err
		}
		for claimed := 0; claimed < n; {
			claims, err := s.store.Claim(ctx, store.ClaimRequest{Queue: queue, Worker: "dead", Max: 256, Acknowledge: true, Timing: timing})
			if err != nil || len(claims) == 0 {
				return errors.Join(errors.New("a signal could not be claimed"), err)
			}
			claimed += len(claims)
		}
		pace.Sleep(ctx, 2*timing.ReclaimAfter)
		rate, err := perSecond(n, func() error {
			_, err := s.store.Sweep(ctx, timing.ReclaimAfter)
			return err
		})
		if err != nil {
			return err
		}
		r.report.add(name, rate, signalsPerSecond)
		r.report.check("against the drain", rate/main.rate, times, atLeast(1))
		return s.expect(ctx, n, bson.M{"phase": store.Pending, "fence": 1, "history": bson.M{"$size": 1}, "history.outcome": store.OutcomeReclaimed})
	})
}

// actInBulk times an operator who cancels a whole queue, and then retries it.
func (r *run) actInBulk(ctx context.Context) error {
	main, err := r.mainDrain(ctx)
	if err != nil {
		return err
	}
	n := r.incidentSize()
	r.say("Cancel and retry in bulk: %d signals", n)
	return r.inScratch(ctx, func(s scratch) error {
		if err := s.fill(ctx, n, 0); err != nil {
			return err
		}
		for i, step := range []struct {
			name   string
			action store.Action
			phase  store.Phase
		}{
			{"Cancel in bulk", store.ActionCancel, store.Cancelled},
			{"Retry in bulk", store.ActionRetry, store.Pending},
		} {
			rate, err := perSecond(n, func() error {
				_, err := s.store.Act(ctx, store.Decision{Action: step.action, Filter: store.Filter{Queue: queue}, Actor: "bench"})
				return err
			})
			if err != nil {
				return err
			}
			r.report.add(step.name, rate, signalsPerSecond)
			r.report.check("against the drain", rate/main.rate, times, atLeast(1))
			if err := s.expect(ctx, n, bson.M{"phase": step.phase, "fence": 0, "actions": bson.M{"$size": i + 1}}); err != nil {
				return err
			}
		}
		return nil
	})
}
