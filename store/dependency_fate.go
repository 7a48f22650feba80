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

// hear takes in that e now tells of news.
func (d *dependent) hear(e edge, news standing) {
	d.Dependencies.add(e.Told, -1)
	d.Dependencies.add(news, 1)
	if e.Told.isFailure() && e.cause() == d.cause {
		d.cause = ""
	}
	if e.Told = news; news.isFailure() && d.cause == "" {
		d.cause = e.cause()
	}
}

// mayReturn reports whether s was cancelled for a failure that has been taken back.
func (s *Signal) mayReturn() bool { return s.cancelledForDependency() && !s.doomed() }

// A verdictOnDependent is all that news makes of one.
type verdictOnDependent struct {
	// t is the zero transition if the phase and what the signal waits for stay as they are.
	t     transition
	set   bson.M
	unset []string
}

// fateOfDependent is the rule of dependencies. The first match wins.
func (s *Store) fateOfDependent(d *dependent, now time.Time) (v verdictOnDependent) {
	switch {
	case d.waitsFor(ForDependencies) && d.Phase == Waiting && d.doomed():
		v = verdictOnDependent{mustAllow(eventDependency, Waiting, Cancelled), s.cancelledFor(d.cause, d.document, now), []string{"waitingFor"}}
	case d.waitsFor(ForDependencies) && d.Phase == Waiting && d.Dependencies.Unfinished == 0:
		others := slices.DeleteFunc(slices.Clone(d.WaitingFor), func(p Prerequisite) bool { return p == ForDependencies })
		v = d.waitingOnlyFor(others, now)
	case d.mayReturn() && d.Fingerprint == "":
		v = d.returning(now)
	case d.mayReturn(): // a twin would abort the transaction, so bringBack does it
		v.set = bson.M{"unsettled": true}
	case d.cancelledForDependency() && d.cause != d.CancelCause:
		v.set = bson.M{"cancelCause": d.cause, "unsettled": d.HasDependents}
	}
	v.set = expr.Merge(v.set, bson.M{"phase": cmp.Or(v.t.to, d.Phase), "dependencies": d.Dependencies, "beat": beat()})
	return v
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
func (d *document) waitingOnlyFor(list []Prerequisite, now time.Time) verdictOnDependent {
	v := verdictOnDependent{mustAllow(eventDependency, d.Phase, Pending), bson.M{"parked": false}, nil}
	if len(list) > 0 {
		v.t, v.set["waitingFor"] = mustAllow(eventDependency, d.Phase, Waiting), list
	} else {
		v.unset = []string{"waitingFor"}
	}
	v.set["runAt"] = slices.MaxFunc([]time.Time{d.RunAt, now}, time.Time.Compare)
	return v
}

// returning undoes a cancellation for a dependency.
func (d *document) returning(now time.Time) verdictOnDependent {
	v := d.waitingOnlyFor(d.unmet(), now)
	v.set["unsettled"] = d.HasDependents
	v.unset = append(v.unset, "cancelReason", "cancelCause", "finishedAt", "expireAt", "keptUntil", "successor")
	return v
}

// bringBack is returning for a signal that needs its fingerprint again. If another has that, it stays cancelled.
func (s *Store) bringBack(ctx context.Context, d *document) error {
	now, err := s.db.Now(ctx)
	if err != nil {
		return err
	}
	if err := s.clearLapsedHold(ctx, d.identity()); err != nil {
		return err
	}
	v := d.returning(now)
	asRead := expr.Merge(d.asRead(), d.Dependencies.alike(), bson.M{"cancelReason": CancelDependency})
	written, err := s.db.UpdateOne(ctx, asRead, v.t.update(expr.Merge(v.set, bson.M{"holds": true}), bson.M{"$unset": schema.Keys(v.unset...)}))
	if written {
		s.afterTransitionItself(db.Unwatched(ctx), v.t, []subject{{Signal: &d.Signal}})
	}
	if db.RefusedByIndex(err) {
		_, err = s.db.UpdateOne(ctx, asRead, bson.M{"$set": bson.M{"cancelReason": CancelRedundant}, "$unset": schema.Keys("cancelCause")})
	}
	return err
}
