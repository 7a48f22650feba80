package bench

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/distributor"
	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/store"
)

// idleSchedules counts what a distributor sends and reads with no schedule, and then with many
// that are not due. Last, it times them all falling due in the same second.
func (r *run) idleSchedules(ctx context.Context) error {
	n := min(r.Signals/10, 10_000)
	r.say("Schedules: %d, idle and then all due at once", n)
	return r.inScratch(ctx, func(s scratch) error {
		return r.withStore(ctx, s, func(st *store.Store, sent *traffic) error {
			dist, err := distributor.New(st, distributor.Config{})
			if err != nil {
				return err
			}
			return while(ctx, dist.Run, func() error {
				pace.Sleep(ctx, defaults.SweepEvery/2) // its start is not idling
				bare, bareDocuments := r.perSweep(ctx, sent)
				began := time.Now()
				if err := s.setSchedules(ctx, n, began.AddDate(0, 1, 0)); err != nil {
					return err
				}
				setting := time.Since(began)
				commands, documents := r.perSweep(ctx, sent)
				r.report.add("Baseline: idle distributor, no schedules", bare, "commands/sweep")
				r.report.add(fmt.Sprintf("Idle distributor, %d schedules", n), commands, "commands/sweep")
				r.report.check("against none", commands/bare, times, atMost(1.2))
				r.report.check("documents read, against none", documents/bareDocuments, times, atMost(1.5))
				return r.fireTogether(ctx, s, n, time.Now().Add(2*setting+2*time.Second).Truncate(time.Second))
			})
		})
	})
}

// perSweep watches an idle distributor for a whole number of sweeps.
func (r *run) perSweep(ctx context.Context, sent *traffic) (commands, documents float64) {
	sweeps := max(1, int(r.idleSpan()/defaults.SweepEvery))
	commandsBefore, documentsBefore := sent.commands.Load(), sent.documents.Load()
	pace.Sleep(ctx, time.Duration(sweeps)*defaults.SweepEvery)
	return float64(sent.commands.Load()-commandsBefore) / float64(sweeps), float64(sent.documents.Load()-documentsBefore) / float64(sweeps)
}

// setSchedules sets n schedules whose next tick is at tick.
func (s scratch) setSchedules(ctx context.Context, n int, tick time.Time) error {
	var group errgroup.Group
	group.SetLimit(32)
	for i := range n {
		group.Go(func() error {
			_, err := s.store.SetSchedule(ctx, store.Schedule{
				Name: strconv.Itoa(i), Cron: tick.UTC().Format("5 4 15 2 1 *"), Request: store.Request{Queue: queue, Payload: payload},
			})
			return err
		})
	}
	return group.Wait()
}

func (r *run) fireTogether(ctx context.Context, s scratch, n int, tick time.Time) error {
	if err := s.setSchedules(ctx, n, tick); err != nil {
		return err
	}
	for pace.Sleep(ctx, max(time.Until(tick), 2*settle)) {
		made, err := s.signals.EstimatedDocumentCount(ctx)
		switch {
		case err != nil:
			return err
		case made == int64(n):
			r.report.add(fmt.Sprintf("%d schedules due at once, until all have fired", n), float64(time.Since(tick).Milliseconds()), "ms")
			return nil
		case made > int64(n) || time.Since(tick) > stallLimit:
			return fmt.Errorf("%d ticks made %d signals", n, made)
		}
	}
	return ctx.Err()
}
