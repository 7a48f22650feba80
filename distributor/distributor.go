// Package distributor takes back the claims of workers that have died, publishes
// how often that happens, and fires schedules. The rules themselves are in package store.
//
// Run at least one distributor for each database, and more to survive the loss
// of one. A lease elects the one that sweeps, but safety does not rest on it:
// two that overlap still reclaim each claim once, and fire each tick once.
//
// A distributor that has just started reclaims nothing for one heartbeat. Nor does
// it after an outage of the database or of one shard, or after a step of the
// database's clock. Claims that grew old that way are not a sign of dead workers,
// and the living ones get to say so first. A leader that stays unable to reclaim
// shows that in its metrics, and gives way to another.
package distributor

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/store"
)

// A Distributor is the reclaim daemon.
type Distributor struct {
	store   *store.Store
	cfg     Config
	log     zerolog.Logger
	report  *report
	running atomic.Bool

	// These are made by Run, and shared by its loops.
	grace *grace
	stall *stall
}

// New returns a distributor that is ready to [Distributor.Run].
func New(st *store.Store, cfg Config) (*Distributor, error) {
	if st == nil {
		return nil, errors.New("a distributor needs a store")
	}
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	cfg = cfg.withDefaults()
	m, err := newCollectors(cfg.Registerer)
	if err != nil {
		return nil, fmt.Errorf("register metrics: %w", err)
	}
	return &Distributor{
		store: st, cfg: cfg, log: cfg.Logger,
		report: &report{metrics: m, log: cfg.Logger, threshold: cfg.ReclaimAlert},
	}, nil
}

// Run sweeps and fires schedules until ctx ends, waiting out any outage of the database. It then
// gives up its lease, so that another distributor can take over at once.
func (d *Distributor) Run(ctx context.Context) error {
	if !d.running.CompareAndSwap(false, true) {
		return errors.New("the distributor is already running")
	}
	defer d.running.Store(false)
	d.log.Info().Stringer("reclaimAfter", d.cfg.ReclaimAfter).Stringer("sweepEvery", d.cfg.SweepEvery).Msg("distributor started")
	d.grace, d.stall = newGrace(d.cfg), newStall(d.cfg)

	// Each has a loop of its own, so that a shard that is down, or a long count, does not let the lease lapse.
	sweepNow, countNow, fireNow := make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1)
	c := candidate{Distributor: d, onElection: []chan<- struct{}{sweepNow, countNow, fireNow}}
	var loops sync.WaitGroup
	loops.Go(func() { c.keepCampaigning(ctx) })
	loops.Go(func() { newWatch(d).keepWatching(ctx, sweepNow) })
	loops.Go(func() { d.keepCounting(ctx, countNow) })
	loops.Go(func() { d.keepFiring(ctx, fireNow) })
	loops.Wait()
	c.stepDown(ctx)
	return nil
}

// keepCounting refreshes the gauges that count signals. It has a loop of its
// own, because counting millions must not delay a sweep, and it slows down so as
// to keep the database busy for a tenth of the time at most.
func (d *Distributor) keepCounting(ctx context.Context, elected <-chan struct{}) {
	trouble := pace.Trouble{Log: d.log, Doing: "count signals"}
	for wait := d.cfg.SweepEvery; ; {
		select {
		case <-ctx.Done():
			return
		case <-elected:
		case <-time.After(wait):
		}
		wait = d.cfg.SweepEvery
		if !d.report.leading() {
			continue
		}
		began := time.Now()
		err := d.count(ctx)
		if ctx.Err() == nil {
			trouble.Report(err)
		}
		if err == nil {
			wait = max(wait, min(9*time.Since(began), time.Minute))
		}
	}
}
