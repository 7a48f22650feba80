package store

import (
	"context"
	"sync"
	"time"

	"github.com/signal-spindle/spindle/store/internal/db"
)

// A Sweeper makes sweep after sweep, and watches the database in between. It remembers the
// steps of the database's clock, so that a step forward takes no claim early, and a step back
// hides no signal that was due. Package distributor is built on it. It is safe for concurrent use.
type Sweeper struct {
	store *Store

	mu sync.Mutex
	// clocks is the last reading, and is zero before the first.
	clocks db.Clocks
	steps  clockSteps
}

// NewSweeper returns a Sweeper that has yet to see the database.
func (s *Store) NewSweeper() *Sweeper { return &Sweeper{store: s} }

// A Probe is what [Sweeper.Probe] found.
type Probe struct {
	// At is the database's time. Across shards it is the earliest of theirs.
	At time.Time
	// Step is how far that clock has jumped since the last probe. It is negative for a step back.
	Step time.Duration
	// Skew is how far apart the clocks of the shards and the mongos are, or zero if they agree.
	Skew time.Duration
}

// Probe returns an error, or takes long, if a heartbeat would: it waits for a majority on every
// shard that holds signals. It touches no signal, so a locked or damaged one has no effect on it.
// Calls must not overlap.
func (w *Sweeper) Probe(ctx context.Context) (Probe, error) {
	if err := w.store.db.ProbeSignals(ctx); err != nil {
		return Probe{}, wrap("wait for a majority", err)
	}
	w.mu.Lock()
	previous := w.clocks
	w.mu.Unlock()
	var lastSweep time.Time
	if previous.Time.IsZero() {
		m, _ := w.store.readMeta(ctx) // a damaged record must not stop reclaims
		lastSweep = m.lastSweep
	}
	clocks, err := w.store.db.ReadClocks(ctx)
	if err != nil {
		return Probe{}, wrap("read the database's clock", err)
	}

	step := clockStep{at: clocks.Time, noticed: time.Now()}
	switch {
	case !previous.Time.IsZero():
		step.by = clocks.StepSince(previous)
		step.notBefore = previous.Time.Add(step.by)
	case lastSweep.Sub(clocks.Time) > db.ClockTolerance+clocks.Skew: // it stepped back while nobody watched
		step.by = clocks.Time.Sub(lastSweep)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.clocks = clocks
	w.steps.note(step)
	return Probe{At: clocks.Time, Step: step.by, Skew: clocks.Skew}, nil
}

// A SweepRequest shapes one [Sweeper.Sweep].
type SweepRequest struct {
	// ReclaimAfter is how long a claim must have gone without a heartbeat.
	ReclaimAfter time.Duration
	// At is the time of the latest probe.
	At time.Time
	// ReclaimAsOf is the time of the latest probe by which workers had had their chance to report.
	// Only a claim that was already abandoned then is taken back. If it is zero, none is.
	ReclaimAsOf time.Time
	// Unhealthy keeps the sweep from being recorded, so that [Store.Stats] and [Store.CheckIn] do not show it.
	Unhealthy bool
	// Standards, unless they are zero, are recorded with the sweep for [Store.Stats] to judge by. Their RateWindow is the store's.
	Standards Standards
}

// A SweepResult says what a sweep did.
type SweepResult struct {
	// Reclaims lists the claims that were taken back.
	Reclaims []Reclaim
	// CannotReclaim says that reclaiming failed, for a reason that is not one signal's own.
	CannotReclaim bool
	// Recorded says that the sweep was whole: no step failed, and no abandoned claim had to wait for a later ReclaimAsOf.
	Recorded bool
}

// Sweep is [Store.Sweep] with allowance for outages, and for the steps that Probe has seen.
// Its result holds even with an error.
func (w *Sweeper) Sweep(ctx context.Context, req SweepRequest) (SweepResult, error) {
	w.mu.Lock()
	steps := w.steps.clone()
	w.mu.Unlock()

	round := &sweep{Store: w.store, request: req, steps: steps}
	err := round.run(ctx)

	w.mu.Lock()
	defer w.mu.Unlock()
	w.steps.forgetMended(round.mended)
	return round.result, err
}
