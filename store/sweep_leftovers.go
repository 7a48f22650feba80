package store

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// Keys, journal entries and edges last as long as their signal, whose own end is known only once it
// has finished. So each has a time at which the sweep looks, and either deletes it or sets a later one.

const (
	// recheckAfter is about how long one of them waits for its next look, beyond the earliest end of its signal.
	recheckAfter = time.Hour
	// leftoversTake bounds this step, which must not hold up the next reclaim.
	leftoversTake = time.Second
)

// A leftover is the part that a key, a journal entry and an edge have in common.
type leftover struct {
	ID     bson.RawValue `bson:"_id"`
	Signal string        `bson:"signal"`
	// Dependency and Told are an edge's.
	Dependency string `bson:"dependency"`
	Told       news   `bson:",inline"`
}

// dropLeftovers deletes the keys, journal entries and edges whose signals are gone.
func (s *sweep) dropLeftovers(ctx context.Context) (err error) {
	for _, name := range []string{schema.IdempotencyKeys, schema.Journal, schema.Edges} {
		for began, more := time.Now(), true; more && time.Since(began) < leftoversTake; {
			more, err = s.checkLeftovers(ctx, s.db.Collection(name))
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// checkLeftovers looks at one page, and reports whether there may be another.
func (s *sweep) checkLeftovers(ctx context.Context, from *mongo.Collection) (more bool, err error) {
	due := bson.M{"checkAt": bson.M{"$lte": s.request.At}}
	page, err := db.Find[leftover](ctx, s.db, from, due, db.Project("signal", "dependency", "told", "cause").SetLimit(sweepPage))
	if len(page) == 0 {
		return false, err
	}
	switch err := s.checkAwaited(ctx, page); {
	case isLocked(err): // the page stays due
		return false, nil
	case err != nil:
		return false, err
	}
	signalIDs := seq.Map(page, func(l leftover) string { return l.Signal })
	signals, err := s.readCommitted(ctx, signalIDs, db.Project("runAt", "expireAt", "keptUntil", "deleted"))
	if err != nil {
		return false, err
	}
	nextCheck := map[string]time.Time{}
	for _, raw := range signals {
		if deleted, _ := raw.Lookup("deleted").BooleanOK(); deleted && from.Name() == schema.Journal { // a former owner wrote it late
			continue
		}
		runAt, _ := raw.Lookup("runAt").TimeOK()
		expireAt, _ := raw.Lookup("expireAt").TimeOK()
		keptUntil, _ := raw.Lookup("keptUntil").TimeOK()
		earliestEnd := slices.MaxFunc([]time.Time{s.request.At, runAt, expireAt, keptUntil}, time.Time.Compare)
		nextCheck[db.StringAt(raw, "_id")] = earliestEnd.UTC().Truncate(recheckAfter / 4).Add(recheckAfter) // so that many share a statement
	}

	var statements []mongo.WriteModel
	for next, leftovers := range seq.GroupBy(page, func(l leftover) time.Time { return nextCheck[l.Signal] }) {
		// They must still be due: after another sweep has deleted a key, it may be in use again.
		these := expr.Merge(due, bson.M{"_id": expr.In(seq.Map(leftovers, func(l leftover) bson.RawValue { return l.ID }))})
		if next.IsZero() {
			statements = append(statements, mongo.NewDeleteManyModel().SetFilter(these))
		} else {
			statements = append(statements, mongo.NewUpdateManyModel().SetFilter(these).SetUpdate(bson.M{"$set": bson.M{"checkAt": next}}))
		}
	}
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	_, err = from.BulkWrite(ctx, statements)
	return len(page) == sweepPage, err
}

// readCommitted reads signals by id, to learn which are gone. Across shards, only a transaction
// is sure to see one that was stored together with an edge which has been seen.
func (s *sweep) readCommitted(ctx context.Context, ids []string, opts *options.FindOptionsBuilder) (raws []bson.Raw, err error) {
	err = s.db.AtomicallyIf(ctx, s.db.Sharded(), func(ctx context.Context) (err error) {
		raws, err = s.db.ReadAll(ctx, schema.ByID, bson.M{"_id": expr.In(ids)}, opts)
		return err
	})
	return raws, err
}
