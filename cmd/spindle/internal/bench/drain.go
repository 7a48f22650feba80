package bench

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/signal-spindle/spindle/store"
)

// A drain is a backlog, and the fleet that works it off.
type drain struct {
	name      string
	signals   int
	perTarget int // 0 for no targets
	handling  handling
	processes int
	slots     int // in all
	batch     int
}

func (d drain) spins() int { return d.signals * d.handling.spinsEach() }

type drained struct {
	rate      float64 // spins a second
	conflicts float64 // per signal
	memoryMiB float64 // the largest worker's peak
}

// mainDrain is what the other drains are compared with.
func (r *run) mainDrain(ctx context.Context) (drained, error) {
	if r.main == nil {
		d, err := r.drain(ctx, drain{name: "Drain, 256 slots", signals: r.Signals, processes: 1, slots: 256})
		if err != nil {
			return drained{}, err
		}
		r.main = &d
	}
	return *r.main, nil
}

func (r *run) drainBatched(ctx context.Context) error {
	naive, err := r.naive(ctx)
	if err != nil {
		return err
	}
	floor, err := r.floor(ctx)
	if err != nil {
		return err
	}
	d, err := r.mainDrain(ctx)
	if err == nil {
		r.report.check("against the naive loop", d.rate/naive, times, atLeast(15))
		r.report.check("against the floor", d.rate/floor, times, atLeast(0.9))
	}
	return err
}

func (r *run) drainSingly(ctx context.Context) error {
	naive, err := r.naive(ctx)
	if err != nil {
		return err
	}
	d, err := r.drain(ctx, drain{name: "Drain, claim batch 1, 64 slots", signals: r.Signals / 5, processes: 1, slots: 64, batch: 1})
	if err == nil {
		r.report.check("against the naive loop", d.rate/naive, times, atLeast(2.5))
	}
	return err
}

// variant measures a drain that differs from the main one in one way.
func (r *run) variant(ctx context.Context, v drain, against string, target float64) (main, d drained, err error) {
	main, err = r.mainDrain(ctx)
	if err != nil {
		return main, d, err
	}
	d, err = r.drain(ctx, v)
	if err == nil {
		r.report.check(against, d.rate/main.rate, times, atLeast(target))
	}
	return main, d, err
}

func (r *run) drainInProcesses(ctx context.Context) error {
	_, d, err := r.variant(ctx, drain{name: "Drain, 256 slots in 8 processes", signals: r.Signals, processes: 8, slots: 256},
		"against one process", 0.75)
	if err == nil && !math.IsNaN(d.conflicts) {
		r.report.check("write conflicts", d.conflicts, "per signal", atMost(1))
	}
	return err
}

func (r *run) drainTargets(ctx context.Context) error {
	_, _, err := r.variant(ctx, drain{name: "Drain, a target each, 256 slots", signals: r.Signals, perTarget: 1, processes: 1, slots: 256},
		"against no targets", 0.5)
	return err
}

func (r *run) drainLines(ctx context.Context) error {
	_, _, err := r.variant(ctx, drain{name: "Drain, 10 in a row for each target", signals: r.Signals, perTarget: 10, processes: 1, slots: 256},
		"against no targets", 0.5)
	return err
}

func (r *run) drainFailures(ctx context.Context) error {
	return r.drainSetbacks(ctx, "Drain, each fails for good", failForGood)
}

func (r *run) drainRetries(ctx context.Context) error {
	return r.drainSetbacks(ctx, "Drain, each fails once", failOnce)
}

func (r *run) drainSnoozes(ctx context.Context) error {
	return r.drainSetbacks(ctx, "Drain, each snoozes once", snoozeOnce)
}

// drainSetbacks has as many spins as the main drain, however many each signal takes.
func (r *run) drainSetbacks(ctx context.Context, name string, h handling) error {
	_, _, err := r.variant(ctx, drain{name: name, signals: r.Signals / h.spinsEach(), handling: h, processes: 1, slots: 256},
		"against successes", 0.5)
	return err
}

func (r *run) drainWithOutputs(ctx context.Context) error {
	_, _, err := r.variant(ctx, drain{name: "Drain, an output each, 256 slots", signals: r.Signals, handling: leaveOutput, processes: 1, slots: 256},
		"against no outputs", 0.5)
	return err
}

func (r *run) drainBacklog(ctx context.Context) error {
	main, d, err := r.variant(ctx, drain{name: "Drain, 10 times the backlog", signals: 10 * r.Signals, processes: 1, slots: 256},
		"against the smaller backlog", 0.8)
	if err == nil {
		r.report.check("worker memory", d.memoryMiB, "MiB", atMost(100))
		r.report.check("worker memory, smaller backlog", main.memoryMiB, "MiB", atMost(100))
	}
	return err
}

// drain times real pools, in processes of their own, from a full queue to the
// last stored completion.
func (r *run) drain(ctx context.Context, d drain) (result drained, err error) {
	r.say("%s: %d signals", d.name, d.signals)
	err = r.inScratch(ctx, func(s scratch) error {
		if err := s.fill(ctx, d.signals, d.perTarget); err != nil {
			return err
		}
		f, err := startFleet(ctx, r.Worker, d, order{URI: r.URI, Database: s.db.Name(), Slots: d.slots / d.processes, Batch: d.batch, Handling: d.handling})
		if err != nil {
			return err
		}
		conflicts := s.writeConflicts(ctx)
		result.rate, err = perSecond(d.spins(), func() error {
			if err := f.spinAll(ctx, r.say); err != nil {
				return err
			}
			return s.awaitCompletions(ctx)
		})
		result.conflicts = (s.writeConflicts(ctx) - conflicts) / float64(d.signals)
		var stopErr error
		result.memoryMiB, stopErr = f.stop()
		err = cmp.Or(stopErr, err)
		if err != nil {
			return err
		}
		r.report.add(d.name, result.rate, d.handling.unit())
		if d.perTarget > 0 {
			err = s.verifyNoOverlap(ctx)
		}
		return cmp.Or(s.expect(ctx, d.signals, d.handling.result()), err)
	})
	return result, err
}

func (s scratch) awaitCompletions(ctx context.Context) error {
	for {
		page, err := s.store.List(ctx, store.Filter{Queue: queue, Phases: []store.Phase{store.Processing}}, "", 1)
		if err != nil || len(page.Signals) == 0 {
			return err
		}
		time.Sleep(2 * time.Millisecond)
	}
}
