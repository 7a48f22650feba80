package store

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// overdue is the rule of expiry, as a pipeline test: the signal's time to start has passed,
// and no spin of it has begun. An acknowledgement checks it inside its write, so such a
// signal never starts. Whoever meets one cancels it: a claim, a submission or the sweep.
func overdue() bson.M {
	return expr.And(expr.IsA("$startBy", "date"), expr.Reached("$startBy"), inPhase(Waiting, Pending, Processing), expr.Not(hasBegun()))
}

// canExpire reports whether d has a time to start that still applies.
func (d *document) canExpire() bool { return !d.StartBy.IsZero() && !d.begun() }

// expire cancels d if it is overdue.
func (s *Store) expire(ctx context.Context, d *document) (written bool, err error) {
	return s.cancelUnbegun(ctx, eventExpire, CancelExpired, d, bson.M{"$expr": overdue()})
}

// overdueAt matches, through its index, the signals that were overdue at a time and are not claimed.
func overdueAt(t time.Time) bson.M {
	return bson.M{"startBy": bson.M{"$lte": t}, "attempt": 0, "phase": expr.In([]Phase{Waiting, Pending}), "$expr": overdue()}
}

// expireAll cancels every overdue signal that is not claimed.
func (s *sweep) expireAll(ctx context.Context) error {
	_, err := s.writeEach(ctx, paging{index: schema.StartBy, filter: overdueAt(s.request.At), write: s.unlessLocked(s.expire)})
	return err
}
