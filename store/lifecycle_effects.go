package store

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// applyTransition makes t on one signal, if it still meets conditions, and then runs
// the after-effects. The update must come from t.update.
func (s *Store) applyTransition(ctx context.Context, t transition, d *document, conditions, update bson.M) (written bool, err error) {
	written, err = s.db.UpdateOne(ctx, d.where(t.matching(conditions)), update)
	if written {
		s.afterTransition(ctx, t, subject{Signal: &d.Signal})
	}
	return written, err
}

// A subject is a signal that has made a transition.
type subject struct {
	// Signal has its queue, its target and, for a reclaim, the worker that lost it.
	*Signal
	// claim is set if its worker ended it.
	claim *Claim
}

// afterTransition does all that follows from t once it is stored, for any number of
// signals that made it. It may be repeated for a claim. It reports no error, and a
// crash can come before it, so an effect that must not be missed needs a step of the
// sweep as its repair.
func (s *Store) afterTransition(ctx context.Context, t transition, subjects ...subject) {
	freedTargets := map[string][]string{}
	for _, signal := range subjects {
		switch {
		case t.by == eventReclaim:
			s.tally.Reclaimed(signal.Queue, signal.ClaimedBy)
		case signal.claim != nil && signal.claim.counted.CompareAndSwap(false, true):
			s.tally.Ended(signal.Queue)
		}

		switch {
		case t.to != Pending, t.by == eventFail: // a failure waits out its backoff
		case t.from == Processing:
			s.dispatch.Requeued(signal.Queue)
		default:
			s.dispatch.Notify(signal.Queue)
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
}

// freesTarget reports whether the target's next waiter must be woken: the signal
// has stopped spinning, or has left the line in which it may have been first.
func (t transition) freesTarget() bool {
	if t.by == eventReclaim { // the same sweep goes on to wake every target
		return false
	}
	return (t.from == Processing || t.from == Pending) && t.to != Processing
}

// finishedFields is what to set on a signal that ends in phase without success, and
// needs no review. It frees its fingerprint, and its retention begins.
func (s *Store) finishedFields(phase Phase, now time.Time) bson.M {
	keep := s.cfg.FailedRetention
	if phase == Cancelled {
		keep = s.cfg.Retention
	}
	return bson.M{"holds": false, "finishedAt": now, "expireAt": now.Add(keep)}
}
