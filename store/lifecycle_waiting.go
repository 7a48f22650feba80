package store

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A signal is Waiting for as long as WaitingFor lists anything. Each prerequisite is taken off that
// list by the thing that was waited for, in a write that checks whether it is the last. So however
// those writes race, exactly one of them makes the signal Pending.

// A Prerequisite is something that a Waiting signal waits for.
type Prerequisite string

// The prerequisites.
const (
	// ForApproval is an operator's [ActionApprove].
	ForApproval Prerequisite = "approval"
	// ForDependencies is the end of the signals that [Request.After] named.
	ForDependencies Prerequisite = "dependencies"
	// ForPredecessor is the end of the signal that holds the same fingerprint.
	ForPredecessor Prerequisite = "predecessor"
)

// waitFor makes a signal that is not stored yet wait for p too.
func (s *Signal) waitFor(p Prerequisite) {
	s.Phase, s.WaitingFor = submittingToWait.to, append(s.WaitingFor, p)
}

func (s *Signal) waitsFor(p Prerequisite) bool { return slices.Contains(s.WaitingFor, p) }

// unmet returns what s would have to wait for if it were revived now.
func (s *Signal) unmet() (list []Prerequisite) {
	if s.unapproved() {
		list = append(list, ForApproval)
	}
	if s.Dependencies.Unfinished > 0 {
		list = append(list, ForDependencies)
	}
	return list
}

// phaseWithout returns the phase of a Waiting signal once it no longer waits for p.
func (s *Signal) phaseWithout(p Prerequisite) Phase {
	if slices.ContainsFunc(s.WaitingFor, func(other Prerequisite) bool { return other != p }) {
		return Waiting
	}
	return Pending
}

// freeing returns the conditions and the update operators that take p off the list, for a transition to phaseWithout(p).
func (t transition) freeing(p Prerequisite) (conditions, operators bson.M) {
	hasOthers := bson.M{"$elemMatch": bson.M{"$ne": p}}
	if t.to == Waiting {
		return bson.M{"waitingFor": hasOthers}, bson.M{"$pull": bson.M{"waitingFor": p}}
	}
	return bson.M{"waitingFor": bson.M{"$not": hasOthers}}, bson.M{"$unset": schema.Keys("waitingFor")}
}

// revivedTooSoon reports whether a Pending signal must not run yet. A retry by schema
// version 1 knows nothing of waiting, and makes Pending whatever it revives.
func (d *document) revivedTooSoon() bool {
	return d.Deleted || d.WaitingFor != nil || d.unapproved() || d.doomed() || d.Dependencies.Unfinished > 0 && !d.AfterFailure
}

// holdBack undoes such a retry. The signal waits again, or is cancelled if it was deleted or a dependency has failed.
func (s *Store) holdBack(ctx context.Context, at db.Address) error {
	found, err := s.loadAll(ctx, schema.ByID, at.Where(holdingBack.matching(nil)), withoutPayload())
	if len(found) == 0 || !found[0].revivedTooSoon() {
		return err
	}
	d, list := found[0], found[0].unmet()
	if d.waitsFor(ForPredecessor) {
		list = append(list, ForPredecessor)
	}
	asRead := expr.Merge(d.Dependencies.alike(), bson.M{"approvedAt": bson.M{"$exists": !d.ApprovedAt.IsZero()}})
	switch {
	case d.Deleted:
		t, fields := mustAllow(eventHoldBack, Pending, Cancelled), s.finishedFields(&d.Signal, Cancelled, s.db.At(time.Now()))
		_, err = s.applyTransition(ctx, t, d, nil, t.update(fields, nil))
	case d.doomed():
		cause, err := s.anyCause(ctx, d.ID)
		if err != nil {
			return err
		}
		t, fields := mustAllow(eventHoldBack, Pending, Cancelled), s.cancelledFor(cause, d, s.db.At(time.Now()))
		_, err = s.applyTransition(ctx, t, d, asRead, t.update(fields, bson.M{"$unset": schema.Keys("waitingFor")}))
		return err
	case list == nil: // what it waited for has come meanwhile
		_, err = s.db.UpdateOne(ctx, d.where(holdingBack.matching(asRead)), bson.M{"$unset": schema.Keys("waitingFor")})
		s.dispatch.Requeued(d.Queue)
	default:
		unset := bson.M{"$unset": schema.Keys("cancelReason", "cancelCause", "keptUntil")}
		_, err = s.applyTransition(ctx, holdingBack, d, asRead, holdingBack.update(bson.M{"waitingFor": list}, unset))
	}
	return err
}
