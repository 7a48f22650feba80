package store

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A dependent is a signal whose counts have just taken in news of its dependencies.
type dependent struct {
	*document
	// cause identifies a signal whose failure dooms it. It is empty if none is known.
	cause string
}

func newDependent(d *document) *dependent {
	if d.doomed() {
		return &dependent{d, d.CancelCause}
	}
	return &dependent{document: d}
}

// hear takes in that e now tells of n.
func (d *dependent) hear(e edge, n news) {
	d.Dependencies.add(e.Told.State, -1)
	d.Dependencies.add(n.State, 1)
	if e.Told.State == edgeFailed && e.cause() == d.cause {
		d.cause = ""
	}
	if n.State == edgeFailed && d.cause == "" {
		d.cause = cmp.Or(n.Cause, e.Dependency)
	}
}

// mayReturn reports whether s was cancelled for a failure that has been taken back.
func (s *Signal) mayReturn() bool { return s.cancelledForDependency() && !s.doomed() }

// A dependentFate is all that news makes of one.
type dependentFate struct {
	// t is the zero transition if the phase and what the signal waits for stay as they are.
	t     transition
	set   bson.M
	unset []string
	// unsettled says that it now has news for dependents of its own, or is due to be brought back.
	unsettled bool
}

// fateOfDependent is the rule of dependencies. The first match wins.
func (s *Store) fateOfDependent(d *dependent, now time.Time) (f dependentFate) {
	waits := d.Phase == Waiting && d.waitsFor(ForDependencies)
	switch {
	case waits && d.doomed():
		t := mustAllow(eventDependency, Waiting, Cancelled)
		f = dependentFate{t, s.cancelledFor(d.cause, d.document, now), []string{"waitingFor"}, d.HasDependents}
	case waits && d.Dependencies.Unfinished == 0:
		others := slices.DeleteFunc(slices.Clone(d.WaitingFor), func(p Prerequisite) bool { return p == ForDependencies })
		f = d.waitingOnlyFor(others, now)
	case d.Phase == Waiting && !waits && d.Dependencies.Unfinished > 0: // a dependency was retried while it waited for something else
		f = d.waitingOnlyFor(append(slices.Clone(d.WaitingFor), ForDependencies), now)
	case d.mayReturn() && d.Fingerprint == "":
		f = d.returning(d.unmet(), now)
	case d.mayReturn(): // a twin would abort the transaction, so bringBack does it
		f.unsettled = true
	case d.cancelledForDependency() && d.cause != d.CancelCause:
		f = dependentFate{set: bson.M{"cancelCause": d.cause}, unsettled: d.HasDependents}
	}
	return f
}

// edit is the write of f, with d's new counts. It always changes the document, and so conflicts with any other telling.
func (f dependentFate) edit(d *document) db.Edit {
	set := expr.Merge(f.set, bson.M{"phase": cmp.Or(f.t.to, d.Phase), "dependencies": d.Dependencies, "beat": beat()})
	if f.unsettled {
		set["unsettled"] = true
	}
	return db.Edit{Address: d.address(), Token: d.Token, Set: set, Unset: f.unset}
}

// cancelledFor is what to set on a signal that the failure of cause cancels.
func (s *Store) cancelledFor(cause string, d *document, now time.Time) bson.M {
	fields := s.finishedFields(&d.Signal, Cancelled, now)
	if at, ok := fields["expireAt"]; ok { // it is kept for as long as its cause is
		fields["keptUntil"] = at
		delete(fields, "expireAt")
	}
	return expr.Merge(fields, bson.M{"cancelReason": CancelDependency, "cancelCause": cause})
}

// waitingOnlyFor makes d wait for these, or be Pending if there are none. It is due no
// earlier than now, so that the wait for other work does not count as the queue's lag.
func (d *document) waitingOnlyFor(list []Prerequisite, now time.Time) dependentFate {
	set := bson.M{"parked": false, "runAt": slices.MaxFunc([]time.Time{d.RunAt, now}, time.Time.Compare)}
	if len(list) == 0 {
		return dependentFate{t: mustAllow(eventDependency, d.Phase, Pending), set: set, unset: []string{"waitingFor"}}
	}
	set["waitingFor"] = list
	return dependentFate{t: mustAllow(eventDependency, d.Phase, Waiting), set: set}
}

// returning undoes a cancellation for a dependency.
func (d *document) returning(waitingFor []Prerequisite, now time.Time) dependentFate {
	f := d.waitingOnlyFor(waitingFor, now)
	f.unset, f.unsettled = append(f.unset, "cancelReason", "cancelCause", "finishedAt", "expireAt", "keptUntil"), d.HasDependents
	return f
}

// bringBack is returning for a signal that needs its fingerprint again. It goes back behind its predecessor
// if that still has the fingerprint, and stays cancelled if another has. It leaves the signal unsettled.
func (s *Store) bringBack(ctx context.Context, d *document) (written bool, err error) {
	now, err := s.db.Now(ctx)
	if err == nil {
		err = s.clearLapsedHold(ctx, d.identity())
	}
	if err != nil {
		return false, err
	}
	holder, err := s.loadFrom(ctx, holderPlace, d.identity())
	if err != nil {
		return false, err
	}
	follows, waitingFor := holder != nil && holder.ID == d.Predecessor, d.unmet()
	if follows {
		waitingFor = append(waitingFor, ForPredecessor)
	}
	f := d.returning(waitingFor, now)
	asRead := expr.Merge(d.asRead(), d.Dependencies.alike(), bson.M{"cancelReason": CancelDependency})
	fields := expr.Merge(f.set, bson.M{"holds": !follows, "successor": follows})
	written, err = s.db.UpdateOne(ctx, asRead, f.t.update(fields, bson.M{"$unset": schema.Keys(f.unset...)}))
	switch {
	case db.RefusedByIndex(err):
		return s.db.UpdateOne(ctx, asRead, bson.M{"$set": bson.M{"cancelReason": CancelRedundant}, "$unset": schema.Keys("cancelCause")})
	case !written:
		return false, err
	}
	s.afterTransitionItself(db.Unwatched(ctx), f.t, []subject{{Signal: &d.Signal}})
	if follows { // its predecessor may have ended meanwhile
		err = s.handOver(ctx, d.identity())
	}
	return true, err
}
