package store

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// applyTransition makes t on one signal, if it still meets conditions, and then runs
// the after-effects. The update must come from t.update.
func (s *Store) applyTransition(ctx context.Context, t transition, d *document, conditions, update bson.M) (written bool, err error) {
	written, err = s.db.UpdateOne(ctx, d.where(t.matching(d.sameRules(conditions))), update)
	if written {
		s.afterTransition(ctx, t, subject{Signal: &d.Signal})
	}
	return written, err
}

// A subject is a signal that has made a transition.
type subject struct {
	// Signal has its identity, its repeat rules and, for a reclaim, the worker that lost it.
	*Signal
	// claim is set if its worker ended it.
	claim *Claim
}

// afterTransition does all that follows from t once it is stored, for any number of
// signals that made it. It may be repeated for a claim. It reports no error, and a
// crash can come before it, so an effect that must not be missed needs a step of the
// sweep as its repair.
func (s *Store) afterTransition(ctx context.Context, t transition, subjects ...subject) {
	ctx = db.Unwatched(ctx)
	s.afterTransitionItself(ctx, t, subjects)
	var unsettled []db.Address
	for _, signal := range subjects {
		if signal.HasDependents && (t.to.Terminal() || t.by == event(ActionRetry)) {
			unsettled = append(unsettled, signal.locate())
		}
		if t == completing && signal.claim != nil {
			signal.claim.followUps.afterCallersCommit(ctx)
		}
	}
	s.settleSoon(ctx, unsettled)
}

// reachesOthers reports whether the after-effects of an ending write to other signals, which may be locked.
func (s *Signal) reachesOthers() bool { return s.rules().any() || s.HasDependents }

// afterTransitionItself is afterTransition without what it does for dependents and follow-ups.
func (s *Store) afterTransitionItself(ctx context.Context, t transition, subjects []subject) {
	freedTargets := map[string][]string{}
	var predecessors []identity
	for _, signal := range subjects {
		switch {
		case t.by == eventReclaim:
			s.tally.Reclaimed(signal.Queue, signal.ClaimedBy)
		case signal.claim != nil && signal.claim.counted.CompareAndSwap(false, true):
			s.tally.Ended(signal.Queue)
		}
		s.countTransition(t, signal.Queue)
		if t.to.endsAwait() {
			s.endings.Notify(signal.ID)
		}
		if t.to.Terminal() && signal.rules().any() {
			predecessors = append(predecessors, signal.identity())
		}

		switch {
		case t.from == Processing && signal.Suspicion != "": // its worker can take the next
			s.dispatch.Requeued(signal.Queue)
		case t.to != Pending, t.by == eventFail, t.by == eventSnooze: // those wait out a delay
		case t.from == Processing, t.from == Waiting:
			s.dispatch.Requeued(signal.Queue)
		default:
			s.dispatch.Notify(signal.Queue)
		}

		if t.from == Processing {
			s.seatFreed(signal.Queue)
		}
		if signal.Target != "" && t.freesTarget() {
			freedTargets[signal.Queue] = append(freedTargets[signal.Queue], signal.Target)
		}
	}
	for queue, targets := range freedTargets {
		if err := s.dispatch.WakeTargets(ctx, queue, targets); err != nil {
			s.cfg.Logger.Debug().Err(err).Msg("cannot wake a target's next signal; the distributor will")
		}
	}
	if err := db.ForEachParallel(predecessors, func(_ int, id identity) error { return s.handOver(ctx, id) }); err != nil {
		s.cfg.Logger.Debug().Err(err).Msg("cannot hand a fingerprint over to its next signal; the distributor will")
	}
}

func (s *Store) countTransition(t transition, queue string) {
	switch {
	case t.by == eventExpire:
		s.expired.WithLabelValues(s.metrics.Queue(queue)).Inc()
	case t.by != eventDependency:
	case t.from == Cancelled:
		s.dependents.WithLabelValues(s.metrics.Queue(queue), "returned").Inc()
	case t.to == Cancelled:
		s.dependents.WithLabelValues(s.metrics.Queue(queue), "cancelled").Inc()
	default:
		s.dependents.WithLabelValues(s.metrics.Queue(queue), "freed").Inc()
	}
}

// freesTarget reports whether the target's next waiter must be woken: the signal
// has stopped spinning, or has left the line in which it may have been first.
func (t transition) freesTarget() bool {
	return (t.from == Processing || t.from == Pending) && t.to != Processing
}

// finishedFields is what to set on a signal that ends in phase, and needs no review. Its
// retention begins, and it frees its fingerprint unless a cooldown or its incident holds that.
func (s *Store) finishedFields(signal *Signal, phase Phase, now time.Time) bson.M {
	keep, holds := s.retention(signal.holdTerms(), phase)
	fields := expr.Merge(signal.holdTerms().endOfRetention(now.Add(keep)), bson.M{"finishedAt": now})
	if !holds {
		fields["holds"] = false
	}
	return fields
}

// endOfRetention returns the fields that keep an ended signal until then. One with dependents
// must tell them, and may be needed for longer, so the sweep decides when it goes.
func (t holdTerms) endOfRetention(at time.Time) bson.M {
	if t.hasDependents {
		return bson.M{"keptUntil": at, "unsettled": true}
	}
	return bson.M{"expireAt": at}
}

// retention returns how long to keep a signal that ends in phase, and whether it goes on holding its fingerprint.
func (s *Store) retention(terms holdTerms, phase Phase) (keep time.Duration, holds bool) {
	keep = s.cfg.Retention
	if phase == Failed || phase == Timeout {
		keep = s.cfg.FailedRetention
	}
	hold := terms.after(phase)
	if hold == 0 {
		return keep, false
	}
	// The hold runs from finishedAt, which the server may stamp later than now.
	return max(keep, hold+2*s.cfg.OpTimeout), true
}

// cancelUnbegun cancels d for a reason of Spindle's own, if no spin of it has begun and it
// meets conditions. A worker that has claimed it learns of that when it acknowledges.
func (s *Store) cancelUnbegun(ctx context.Context, by event, reason CancelReason, d *document, conditions bson.M) (written bool, err error) {
	t, err := allow(by, d.Phase, Cancelled)
	if err != nil {
		return false, err
	}
	now, err := s.db.Now(ctx)
	if err != nil {
		return false, err
	}
	fields := expr.Merge(s.finishedFields(&d.Signal, t.to, now), bson.M{"cancelReason": reason})
	conditions = bson.M{"$and": bson.A{conditions, bson.M{"$expr": expr.Not(hasBegun())}}}
	return s.applyTransition(ctx, t, d, conditions, t.update(fields, bson.M{"$unset": schema.Keys("waitingFor", "token", "timeout")}))
}
