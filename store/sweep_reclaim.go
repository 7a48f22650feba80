package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// abandoned is the reclaim rule. A claim may be taken back only if
//
//   - its claimedAt is more than the window old: this distributor's window, or
//     the one that its worker relies on, whichever is longer; and
//   - its timeout is null, missing or past.
//
// Whether it was acknowledged makes no difference here, only to what becomes of
// the signal: see fateOf. The rule goes in the filter of the write that
// reclaims, so a heartbeat or a finish that lands first wins.
//
// It must hold as of asOf as well as now. Otherwise a sweep held up by an outage
// would take claims that only the outage had made old, and so would one that a
// step of the clock, or a mongos whose clock is fast, had misled. A time that was
// stamped before a step forward is judged by the clock that stamped it.
func (s *sweep) abandoned(asOf time.Time) bson.M {
	now := bson.M{"$min": bson.A{"$$NOW", asOf}}
	longerWindow := bson.M{"$max": bson.A{s.request.ReclaimAfter.Milliseconds(), workersWindow(0)}}
	return bson.M{"phase": Processing, "$expr": expr.And(
		bson.M{"$lt": bson.A{"$claimedAt", bson.M{"$subtract": bson.A{s.steps.byClockOf("$claimedAt", clockStep.latestBefore, now), longerWindow}}}},
		// Nothing says which clock stamped a timeout, so any spin that was under way at a step is given the benefit.
		bson.M{"$lt": bson.A{"$timeout", s.steps.byClockOf("$startedAt", clockStep.latestShown, now)}}, // null and missing are earlier than any date
	)}
}

// workersWindow is the pipeline expression for the window that a claim's worker relies on, in milliseconds.
func workersWindow(ifUnknown time.Duration) bson.M {
	unknown := ifUnknown.Milliseconds()
	return bson.M{"$convert": bson.M{"input": "$reclaimAfterMs", "to": "long", "onError": unknown, "onNull": unknown}}
}

// reclaimOf is the ending of a claim that has been silent until now.
func reclaimOf(d *document, now time.Time) ending {
	reason := fmt.Sprintf("no heartbeat for %v", now.Sub(d.ClaimedAt).Round(time.Millisecond))
	return ending{outcome: OutcomeReclaimed, Failure: Failure{Error: reason, Unknown: true}}
}

// A Reclaim records a claim that was taken back.
type Reclaim struct {
	// SignalID identifies the signal.
	SignalID string
	// Queue is the signal's queue.
	Queue string
	// Worker lost the claim.
	Worker string
	// Phase is what the signal became.
	Phase Phase
	// RequiresManualReview says that it now awaits an operator's decision.
	RequiresManualReview bool
}

// reclaim takes back every claim that was abandoned as of ReclaimAsOf, and notes whether others must wait.
func (s *sweep) reclaim(ctx context.Context) (err error) {
	asOf := s.request.ReclaimAsOf
	if !asOf.IsZero() {
		err = s.reclaimAll(ctx, s.abandoned(asOf))
	}
	if err == nil && asOf.Before(s.request.At) {
		var waiting []bson.Raw
		waiting, err = s.db.ReadAll(ctx, schema.ByPhase, s.abandoned(s.request.At), db.Project("_id").SetLimit(1))
		s.heldBack = len(waiting) > 0
	}
	_, signalsOwn := errors.AsType[signalError](err)
	s.result.CannotReclaim = err != nil && !signalsOwn
	return err
}

// A reclaimer takes back the claims that meet rule.
type reclaimer struct {
	*sweep
	rule bson.M
	// mu guards the sweep's result.
	mu sync.Mutex
}

func (s *sweep) reclaimAll(ctx context.Context, rule bson.M) error {
	r := &reclaimer{sweep: s, rule: rule}
	_, err := s.writeEach(ctx, paging{index: schema.ByPhase, filter: rule, together: r.reclaimPage, write: r.reclaimOne})
	return err
}

// reclaimBatch bounds the claims of one write, and parallelReclaims is how many such writes go at once.
const reclaimBatch, parallelReclaims = 250, 4

// reclaimPage reclaims in batches, and returns the signals that are left.
func (r *reclaimer) reclaimPage(ctx context.Context, page []*document) (rest []*document, err error) {
	sound := slices.DeleteFunc(slices.Clone(page), func(d *document) bool { return d.Damage != "" })
	if len(sound) < 2 {
		return page, nil
	}
	sizes, err := r.db.Sizes(ctx, seq.Map(sound, (*document).address))
	if err != nil {
		return nil, err
	}
	writes := seq.Map(sound, func(d *document) *endingWrite { return r.writeFor(d, sizes[d.ID]) })
	writes = slices.DeleteFunc(writes, func(w *endingWrite) bool { return !r.mayShare(w) })
	var batches errgroup.Group
	batches.SetLimit(parallelReclaims)
	var failed atomic.Bool // in an outage, each batch would wait out its own deadline
	for batch := range db.Chunks(writes, reclaimBatch, (*endingWrite).size) {
		batches.Go(func() error {
			if failed.Load() {
				return nil
			}
			err := r.reclaimTogether(ctx, batch)
			if err != nil {
				failed.Store(true)
			}
			return err
		})
	}
	err = batches.Wait()
	reclaimed := make(map[*document]bool, len(writes))
	for _, w := range writes {
		reclaimed[w.document] = w.written
	}
	return slices.DeleteFunc(page, func(d *document) bool { return reclaimed[d] }), err
}

func (r *reclaimer) reclaimTogether(ctx context.Context, batch []*endingWrite) error {
	r.endTogether(ctx, batch, r.rule)
	defer r.count(ctx, batch...)

	// A write that failed may be stored in part. That part must be counted.
	var inDoubt []*endingWrite
	for _, w := range batch {
		if mongo.IsTimeout(w.err) {
			return w.err
		}
		if w.err != nil {
			inDoubt = append(inDoubt, w)
		}
	}
	if len(inDoubt) == 0 {
		return nil
	}
	if err := r.db.Ping(ctx); err != nil { // it brings that part to a majority
		return err
	}
	return r.findWritten(ctx, inDoubt)
}

func (r *reclaimer) reclaimOne(ctx context.Context, d *document) (written bool, err error) {
	if d.Damage != "" {
		return false, r.db.UnlessHeldUp(ctx, sweepLoad, func(ctx context.Context) error { return r.quarantine(ctx, d, Processing, r.rule) })
	}
	w := r.writeFor(d, 0)
	err = r.db.UnlessHeldUp(ctx, sweepLoad, func(ctx context.Context) error { return r.endAlone(ctx, w, r.rule) })
	if errors.Is(err, db.ErrHeldUp) { // it may only have been slow
		_ = r.findWritten(ctx, []*endingWrite{w})
	}
	r.count(ctx, w)
	return w.written, err
}

func (r *reclaimer) writeFor(d *document, bytes int) *endingWrite {
	return newEndingWrite(d, reclaimOf(d, r.request.At.Add(time.Since(r.began))), bytes)
}

// count adds those of writes that are stored to the sweep's result, and runs their after-effects.
func (r *reclaimer) count(ctx context.Context, writes ...*endingWrite) {
	r.afterEndings(ctx, writes...)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, w := range writes {
		if w.written {
			r.result.Reclaims = append(r.result.Reclaims, Reclaim{w.ID, w.Queue, w.ClaimedBy, w.fate.phase, w.fate.review})
		}
	}
}
