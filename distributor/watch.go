package distributor

import (
	"cmp"
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/store"
)

// A watch probes the database, and for the leader starts each sweep from what a probe found.
// A standby watches too, so that it knows of an outage when it takes over.
type watch struct {
	*Distributor
	sweeper *store.Sweeper
	// sweeps runs one sweep at a time, beside the probes. A long one thus does not
	// pass for an outage, which would put off reclaims.
	sweeps errgroup.Group

	sweptAt, skewSeenAt        time.Time
	probeTrouble, sweepTrouble pace.Trouble
}

func newWatch(d *Distributor) *watch {
	w := &watch{
		Distributor: d, sweeper: d.store.NewSweeper(),
		probeTrouble: pace.Trouble{Log: d.log, Doing: "reach every signal"},
		sweepTrouble: pace.Trouble{Log: d.log, Doing: "sweep"},
	}
	w.sweeps.SetLimit(1)
	return w
}

func (w *watch) keepWatching(ctx context.Context, elected <-chan struct{}) {
	for ctx.Err() == nil {
		w.runOnce(ctx)
		select {
		case <-ctx.Done():
		case <-elected:
		case <-time.After(w.cfg.probeEvery()):
		}
	}
	_ = w.sweeps.Wait() // each has reported its error
}

// runOnce probes, and as the leader starts a sweep if one is due.
func (w *watch) runOnce(ctx context.Context) {
	probe, err := w.sweeper.Probe(ctx)
	if ctx.Err() != nil {
		return
	}
	w.probeTrouble.Report(err)
	req := store.SweepRequest{ReclaimAfter: w.cfg.ReclaimAfter, At: probe.At, Standards: w.cfg.standards()}
	if err == nil {
		w.noteClocks(probe)
		req.ReclaimAsOf = w.grace.answered(probe.At)
	} else {
		w.grace.outage()
	}
	if !w.report.leading() {
		return
	}

	stalled := w.stall.note(err == nil && req.ReclaimAsOf.Equal(probe.At))
	w.report.stalled(stalled)
	req.Unhealthy = stalled > w.stall.patience
	if err != nil || time.Since(w.sweptAt) < w.cfg.SweepEvery {
		return
	}
	if w.sweeps.TryGo(func() error {
		if err := w.sweep(ctx, req); ctx.Err() == nil {
			w.sweepTrouble.Report(err)
		}
		return nil
	}) {
		w.sweptAt = time.Now()
	}
}

// skewLasts makes one event of a skew that comes and goes, as it does when probes pass through several mongos.
const skewLasts = 10 * time.Minute

// noteClocks treats a step of the database's clock as an outage, and so the beginning of a skew.
// A skew that goes on must not stop reclaims, which go by the slowest shard.
func (w *watch) noteClocks(probe store.Probe) {
	skewBegan := probe.Skew > 0 && time.Since(w.skewSeenAt) > skewLasts
	if probe.Skew > 0 {
		w.skewSeenAt = time.Now()
	}
	if probe.Step != 0 {
		w.log.Warn().Stringer("by", probe.Step).Msg("the database's clock has stepped; workers get a heartbeat to report")
	}
	if skewBegan {
		w.log.Warn().Stringer("by", probe.Skew).Msg("the clocks of the shards and the mongos disagree; synchronise them")
	}
	if probe.Step != 0 || skewBegan {
		w.report.metrics.clockSteps.Inc()
		w.grace.clockStep()
	}
}

func (w *watch) sweep(ctx context.Context, req store.SweepRequest) error {
	// A sweep is seen through, so that every reclaim is counted and logged.
	result, sweepErr := w.sweeper.Sweep(context.WithoutCancel(ctx), req)
	if !req.ReclaimAsOf.IsZero() {
		w.stall.swept(result.CannotReclaim)
	}
	w.report.sweep(result.Reclaims, result.Recorded)

	rates, err := w.store.Rates(ctx)
	if err == nil {
		w.report.rates(rates)
	}
	return cmp.Or(sweepErr, err)
}
