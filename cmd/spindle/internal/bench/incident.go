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

func (r *run) reportAgainstDrain(name string, rate float64, main drained) {
	r.report.add(name, rate, signalsPerSecond)
	r.report.check("against the drain", rate/main.rate, times, atLeast(1))
}

// reclaim times one sweep that finds the claims of a dead fleet.
func (r *run) reclaim(ctx context.Context) error {
	n := r.incidentSize()
	name := fmt.Sprintf("Reclaim, %d claims", n)
	var rate float64
	main, err := r.besideMain(ctx, func() error {
		r.say("%s", name)
		return r.inScratch(ctx, func(s scratch) (err error) {
			rate, err = s.timeReclaim(ctx, n)
			return err
		})
	})
	if err == nil {
		r.reportAgainstDrain(name, rate, main)
	}
	return err
}

func (s scratch) timeReclaim(ctx context.Context, n int) (rate float64, err error) {
	const window = 300 * time.Millisecond
	if err := s.fill(ctx, n, 0); err != nil {
		return 0, err
	}
	req := store.ClaimRequest{
		Queue: queue, Worker: "dead", Max: 256, Acknowledge: true,
		Timing: store.Timing{Heartbeat: window / 3, ReclaimAfter: window, AckTimeout: window},
	}
	for claimed := 0; claimed < n; {
		claims, err := s.store.Claim(ctx, req)
		if err != nil || len(claims) == 0 {
			return 0, errors.Join(errors.New("a signal could not be claimed"), err)
		}
		claimed += len(claims)
	}
	pace.Sleep(ctx, 2*window)
	rate, err = perSecond(n, func() error {
		_, err := s.store.Sweep(ctx, window)
		return err
	})
	if err != nil {
		return 0, err
	}
	return rate, s.expect(ctx, n, bson.M{"phase": store.Pending, "fence": 1, "history": bson.M{"$size": 1}, "history.outcome": store.OutcomeReclaimed})
}

// actInBulk times an operator who cancels a whole queue, and then retries it.
func (r *run) actInBulk(ctx context.Context) error {
	n := r.incidentSize()
	var cancel, retry float64
	main, err := r.besideMain(ctx, func() error {
		r.say("Cancel and retry in bulk: %d signals", n)
		return r.inScratch(ctx, func(s scratch) (err error) {
			if err := s.fill(ctx, n, 0); err != nil {
				return err
			}
			cancel, err = s.timeAction(ctx, n, store.ActionCancel, bson.M{"phase": store.Cancelled, "actions": bson.M{"$size": 1}})
			if err != nil {
				return err
			}
			retry, err = s.timeAction(ctx, n, store.ActionRetry, bson.M{"phase": store.Pending, "actions": bson.M{"$size": 2}})
			return err
		})
	})
	if err == nil {
		r.reportAgainstDrain("Cancel in bulk", cancel, main)
		r.reportAgainstDrain("Retry in bulk", retry, main)
	}
	return err
}

// timeAction acts on the queue's n signals, which must then all match want.
func (s scratch) timeAction(ctx context.Context, n int, action store.Action, want bson.M) (rate float64, err error) {
	rate, err = perSecond(n, func() error {
		_, err := s.store.Act(ctx, store.Decision{Action: action, Filter: store.Filter{Queue: queue}, Actor: "bench"})
		return err
	})
	if err != nil {
		return 0, err
	}
	return rate, s.expect(ctx, n, want)
}
