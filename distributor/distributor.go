// Package distributor takes back the claims of workers that have died, and
// publishes how often that happens. The rule itself is in package store.
//
// Run at least one distributor for each database, and more to survive the loss
// of one. A lease elects the one that sweeps, but safety does not rest on it:
// two that overlap still reclaim each claim once.
//
// A distributor that has just started, or has just regained the database, reclaims
// nothing for one heartbeat. Claims that grew old in an outage are not a sign of
// dead workers, and the living ones get to say so first.
package distributor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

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

	// These belong to the goroutine of Run.
	lease     *store.Lock
	leaseEnds time.Time
	grace     grace
	sweptAt   time.Time
	// sweeps runs one sweep at a time, beside the rounds. A long one thus neither
	// lets the lease lapse nor passes for an outage, which would put off reclaims.
	sweeps errgroup.Group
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

// Run sweeps until ctx ends, waiting out any outage of the database. It then
// gives up its lease, so that another distributor can take over at once.
func (d *Distributor) Run(ctx context.Context) error {
	if !d.running.CompareAndSwap(false, true) {
		return errors.New("the distributor is already running")
	}
	defer d.running.Store(false)
	d.log.Info().Stringer("reclaimAfter", d.cfg.ReclaimAfter).Stringer("sweepEvery", d.cfg.SweepEvery).Msg("distributor started")
	d.grace = grace{heartbeat: d.cfg.Heartbeat, roundEvery: d.cfg.roundEvery()}

	var census sync.WaitGroup
	elected := make(chan struct{}, 1)
	census.Go(func() { d.keepCounting(ctx, elected) })

	d.sweeps.SetLimit(1)
	rounds := pace.Trouble{Log: d.log, Doing: "hold an election"}
	sweeps := pace.Trouble{Log: d.log, Doing: "sweep"}
	for more := true; more; more = pace.Sleep(ctx, d.cfg.roundEvery()) {
		if err := d.runOnce(ctx, elected, &sweeps); ctx.Err() == nil {
			rounds.Report(err)
		}
	}
	_ = d.sweeps.Wait() // each has reported its error
	census.Wait()
	d.stepDown(ctx)
	return nil
}

// never is a window that no claim outlives.
const never = 100 * 365 * 24 * time.Hour

// runOnce campaigns, and as the leader starts a sweep if one is due.
func (d *Distributor) runOnce(ctx context.Context, elected chan<- struct{}, trouble *pace.Trouble) error {
	err := d.campaign(ctx, elected)
	mayReclaim := d.grace.over(err == nil)
	if err != nil || d.lease == nil || time.Since(d.sweptAt) < d.cfg.SweepEvery {
		return err
	}

	window := d.cfg.ReclaimAfter
	if !mayReclaim {
		window = never // blocks and targets need not wait
	}
	if d.sweeps.TryGo(func() error {
		if err := d.sweep(ctx, window); ctx.Err() == nil {
			trouble.Report(err)
		}
		return nil
	}) {
		d.sweptAt = time.Now()
	}
	return nil
}

func (d *Distributor) sweep(ctx context.Context, window time.Duration) error {
	// A sweep is seen through, so that every reclaim is counted and logged.
	reclaims, sweepErr := d.store.Sweep(context.WithoutCancel(ctx), window)
	d.report.sweep(reclaims, sweepErr == nil)

	rates, err := d.store.Rates(ctx)
	if err == nil {
		d.report.rates(rates)
	}
	return cmp.Or(sweepErr, err)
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
		stats, err := d.store.Stats(ctx)
		if ctx.Err() == nil {
			trouble.Report(err)
		}
		if err == nil {
			d.report.census(stats.Queues)
			wait = max(wait, min(9*time.Since(began), time.Minute))
		}
	}
}
