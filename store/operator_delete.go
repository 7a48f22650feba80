package store

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A signal is deleted in two steps, which need no transaction. One write empties its document, marks it
// as deleted, and leaves the note for the audit trail. Whoever copies that note also drops the journal.
//
// The document stays, unseen, until it would have expired. It may hold a fingerprint, and its id refuses the
// resend of a [Batch], which would do the work again. Dependents, and the action itself, may still ask how it ended.

var deleting = operation{
	wrongPhase: "it has not ended: it is",
	refuse: func(signal *Signal) error {
		if signal.RequiresManualReview {
			return &refusal{ErrWrongPhase, "it awaits review"}
		}
		return nil
	},
	foresee:       (*Store).refuseIfAwaited,
	needsOwnWrite: func(signal *Signal) bool { return signal.HasDependents },
	statement:     (*Store).deleteStatement,
	write:         (*Store).writeDelete,
}

// erasedFields are all that users or their handlers have written, but for the names that a hold or the audit trail needs.
var erasedFields = schema.Keys(
	"payload", "output", "log", "labels", "history", "progress", "journal", "stepsBegun", "followUpsDropped",
	"group", "idempotencyKey", "traceparent", "reclaimedAt",
	"cancelReason", "cancelCause", // or the retry of a dependency would bring it back
)

func undeleted(filter bson.M) bson.M {
	return expr.Merge(filter, bson.M{"deleted": expr.BoolOrMissing(false)})
}

func (s *Store) deleteStatement(m move) statement {
	return statement{
		conditions: expr.Merge(m.sameFence(), bson.M{"requiresManualReview": expr.BoolOrMissing(false)}),
		// A dependent that is retried must not take the lack of an output for one.
		update: m.update(bson.M{"deleted": true, "outputDropped": "its signal was deleted"}, bson.M{"$unset": erasedFields}),
	}
}

func (s *Store) writeDelete(ctx context.Context, m move) (written bool, err error) {
	if err := s.refuseIfAwaited(ctx, m.document); err != nil {
		return false, err
	}
	return s.applyMove(ctx, m, s.deleteStatement(m))
}

// refuseIfAwaited returns a refusal if a dependent of d has not ended.
func (s *Store) refuseIfAwaited(ctx context.Context, d *document) error {
	if !d.HasDependents {
		return nil
	}
	edges, err := db.Find[edge](ctx, s.db, s.db.Collection(schema.Edges),
		bson.M{"dependency": d.ID, "told": bson.M{"$ne": edgeSpent}}, db.Project("signal").SetHint(schema.ByDependency))
	if err != nil {
		return err
	}
	mayRun := expr.Not(hasEnded())
	if d.Phase == Completed && d.Unsettled { // its news may yet bring one back
		mayRun = expr.Or(mayRun, bson.M{"$eq": bson.A{"$cancelReason", CancelDependency}})
	}
	for some := range slices.Chunk(edges, maxPageSize) {
		dependents := expr.In(seq.Map(some, func(e edge) string { return e.Signal }))
		unended, err := s.db.ReadBothWays(ctx, bson.M{"_id": dependents, "$expr": mayRun}, db.Project("_id").SetLimit(1))
		if len(unended) > 0 {
			return &refusal{ErrWrongPhase, "a signal that depends on it has not ended"}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// dropJournals deletes every step and checkpoint of signals, even those that nothing leads to.
func (s *Store) dropJournals(ctx context.Context, signals []*document) error {
	if len(signals) == 0 {
		return nil
	}
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	_, err := s.db.Collection(schema.Journal).DeleteMany(ctx, bson.M{"$or": seq.Map(signals, func(d *document) bson.M { return entriesOf(d.ID) })})
	return err
}

// A deletedCount is how many documents of one queue and phase are only what is left of a signal.
type deletedCount struct {
	Of struct {
		Queue string `bson:"queue"`
		Phase Phase  `bson:"phase"`
	} `bson:"_id"`
	Count int64 `bson:"count"`
}

func (s *Store) countDeleted(ctx context.Context) ([]deletedCount, error) {
	return db.Aggregate[deletedCount](ctx, s.db, s.db.Signals, options.Aggregate().SetHint(schema.Deleted),
		bson.M{"$match": bson.M{"deleted": true}},
		bson.M{"$group": bson.M{"_id": bson.M{"queue": "$queue", "phase": "$phase"}, "count": bson.M{"$sum": 1}}},
		bson.M{"$redact": expr.If(expr.IsA("$_id.queue", "string"), "$$KEEP", "$$PRUNE")}) // as in soundQueues
}
