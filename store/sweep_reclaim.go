package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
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
		bson.M{"$lt": bson.A{"$claimedAt", bson.M{"$subtract": bson.A{s.steps.byClockOf("$claimedAt", clockStep.oldTime, now), longerWindow}}}},
		// Nothing says which clock stamped a timeout, so any spin that was under way at a step is given the benefit.
		bson.M{"$lt": bson.A{"$timeout", s.steps.byClockOf("$startedAt", clockStep.newTime, now)}}, // null and missing are earlier than any date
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

func (s *sweep) reclaimAll(ctx context.Context, rule bson.M) error {
	var mu sync.Mutex
	quarantine := s.unlessLocked(func(ctx context.Context, d *document) (bool, error) {
		return true, s.quarantine(ctx, d, Processing, rule)
	})
	_, err := s.writeEach(ctx, paging{index: schema.ByPhase, filter: rule, write: func(ctx context.Context, d *document) (bool, error) {
		if d.Damage != "" {
			_, err := quarantine(ctx, d)
			return false, err
		}
		reclaim, written, err := s.reclaimOne(ctx, d, rule)
		if written {
			mu.Lock()
			defer mu.Unlock()
			s.result.Reclaims = append(s.result.Reclaims, reclaim)
		}
		return written, err
	}})
	return err
}

func (s *sweep) reclaimOne(ctx context.Context, d *document, rule bson.M) (_ Reclaim, written bool, err error) {
	e := reclaimOf(d, s.request.At.Add(time.Since(s.began)))
	var f fate
	err = s.db.UnlessHeldUp(ctx, sweepLoad, func(ctx context.Context) (err error) {
		f, written, err = s.writeEnding(ctx, d, e, rule)
		return err
	})
	if errors.Is(err, db.ErrHeldUp) {
		f, written = s.findEnding(ctx, d, e)
	}
	if written {
		s.afterTransition(ctx, e.transitionTo(f.phase), subject{Signal: &d.Signal})
	}
	return Reclaim{d.ID, d.Queue, d.ClaimedBy, f.phase, f.review}, written, err
}

// findEnding looks whether a reclaim that was given up had only been slow, since then it must be counted.
// It tells this sweep's from an overlapping one's by the silence that it gives, which is to the millisecond.
func (s *sweep) findEnding(ctx context.Context, d *document, e ending) (_ fate, found bool) {
	c := d.claim(time.Time{})
	stored, err := s.reload(ctx, c)
	if err != nil {
		return fate{}, false
	}
	r, ended := stored.receiptOf(c)
	ours := slices.ContainsFunc(stored.History, func(a Attempt) bool { return a.Fence == d.Fence && strings.HasSuffix(a.Error, e.Error) })
	return fate{r.Phase, stored.RequiresManualReview}, ended && ours
}
