package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
)

// limitRate measures how near four processes come to a queue's rate. It fails if they ever pass it.
func (r *run) limitRate(ctx context.Context) error {
	const rate, burst = 1000, 100
	d := drain{name: "Drain at 1000/s, burst 100, 4 processes", signals: min(r.Signals, 20*rate), processes: 4, slots: 256}
	if r.lacksTransactions(d.name) {
		return nil
	}
	r.say("%s: %d signals", d.name, d.signals)
	return r.inScratch(ctx, func(s scratch) error {
		if err := s.store.SetLimits(ctx, queue, store.Limits{Rate: store.Pace{Starts: rate, Per: time.Second}, Burst: burst}); err != nil {
			return err
		}
		if err := s.fill(ctx, d.signals, 0); err != nil {
			return err
		}
		if _, err := r.timeDrain(ctx, s, r.Worker, d); err != nil {
			return err
		}
		starts, err := s.starts(ctx)
		if err != nil {
			return err
		}
		if most := largestBurst(starts, rate); most > burst+1e-6 {
			return fmt.Errorf("some span saw %.1f starts more than the rate, and the burst is %d", most, burst)
		}
		reached := float64(len(starts)-burst) / starts[len(starts)-1].Sub(starts[0]).Seconds()
		r.report.addChecked(d.name, reached, signalsPerSecond, atLeast(0.95*rate))
		return nil
	})
}

func (r *run) lacksTransactions(name string) bool {
	if r.report.Topology == standalone {
		r.say("%s: left out, since it needs a replica set", name)
	}
	return r.report.Topology == standalone
}

// starts returns when each signal was claimed, in order.
func (s scratch) starts(ctx context.Context) (starts []time.Time, err error) {
	cursor, err := s.signals.Find(ctx, bson.M{}, options.Find().SetProjection(schema.Keys("claimedAt")).SetSort(schema.Keys("claimedAt")))
	if err != nil {
		return nil, err
	}
	defer cursor.Close(ctx)
	for cursor.Next(ctx) {
		at, ok := cursor.Current.Lookup("claimedAt").TimeOK()
		if !ok {
			return nil, errors.New("a signal that has spun has no claimedAt")
		}
		starts = append(starts, at)
	}
	return starts, cursor.Err()
}

// largestBurst returns the most starts that any span has beyond what rate allows in it.
func largestBurst(starts []time.Time, rate float64) (most float64) {
	beyond, last := 0.0, starts[0]
	for _, at := range starts {
		beyond, last = max(beyond-rate*at.Sub(last).Seconds(), 0)+1, at
		most = max(most, beyond)
	}
	return most
}

// limitGroups measures how long a group that is at its limit, with a crowd waiting, delays other signals.
func (r *run) limitGroups(ctx context.Context) error {
	waiters := min(r.Signals, 100_000)
	name := fmt.Sprintf("Another group starts, behind a group of %d", waiters)
	if r.lacksTransactions(name) {
		return nil
	}
	r.say("%s", name)
	return r.inScratch(ctx, func(s scratch) error {
		if err := s.crowdAGroup(ctx, waiters); err != nil {
			return err
		}
		started := make(chan string, waiters)
		handle := func(_ context.Context, spin *worker.Spin) error {
			started <- spin.Group
			return nil
		}
		return r.withPool(ctx, s, worker.Config{}, handle, func(func() int64) error {
			grouped, err := s.slowestStart(ctx, "other", started)
			if err != nil {
				return err
			}
			ungrouped, err := s.slowestStart(ctx, "", started)
			if err == nil {
				r.report.addChecked(name, grouped.Seconds()*1000, "ms", atMost(1000))
				r.report.check("a signal with no group", ungrouped.Seconds()*1000, "ms", atMost(1000))
			}
			return err
		})
	})
}

// crowdAGroup takes a group's only seat, and leaves waiters behind it.
func (s scratch) crowdAGroup(ctx context.Context, waiters int) error {
	if err := s.store.SetLimits(ctx, queue, store.Limits{GroupConcurrency: 1}); err != nil {
		return err
	}
	if err := s.submitAlike(ctx, 1+waiters, store.Request{Queue: queue, Group: "crowded", Payload: payload}); err != nil {
		return err
	}
	holder, err := s.store.Claim(ctx, store.ClaimRequest{Queue: queue, Worker: "holder", Acknowledge: true})
	if err != nil || len(holder) == 0 {
		return errors.Join(errors.New("the group's seat could not be claimed"), err)
	}
	return nil
}

// slowestStart submits a few signals of a group in turn, and returns the longest time from a submission to its spin.
func (s scratch) slowestStart(ctx context.Context, group string, started chan string) (slowest time.Duration, err error) {
	for range fewSignals {
		began := time.Now()
		if _, err := s.store.Submit(ctx, store.Request{Queue: queue, Group: group, Payload: payload}); err != nil {
			return 0, err
		}
		spun, err := await(ctx, started)
		if err != nil {
			return 0, err
		}
		if spun != group {
			return 0, errors.New("a signal spun while its group was at its limit")
		}
		slowest = max(slowest, time.Since(began))
	}
	return slowest, nil
}
