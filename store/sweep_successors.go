package store

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// handOverAll frees the successors that a crash, or a process of an earlier release, has left waiting.
func (s *sweep) handOverAll(ctx context.Context) error {
	for onward := (bson.M{}); ; {
		page, err := s.db.ReadAll(ctx, schema.ByPhase, expr.Merge(onward, bson.M{"phase": Waiting, "successor": true}),
			db.Project("queue", "target", "fingerprint", "predecessor").SetSort(schema.Keys("queue", "_id")).SetLimit(sweepPage))
		if err == nil && len(page) > 0 {
			err = s.handOverPage(ctx, slices.Clone(page))
		}
		if err != nil || len(page) < sweepPage {
			return err
		}
		queue, id := page[len(page)-1].Lookup("queue"), page[len(page)-1].Lookup("_id")
		onward = bson.M{"queue": bson.M{"$gte": queue}, "$nor": bson.A{bson.M{"queue": queue, "_id": bson.M{"$lte": id}}}}
	}
}

// handOverPage leaves a successor that is locked to a later sweep.
func (s *sweep) handOverPage(ctx context.Context, waiting []bson.Raw) error {
	predecessorOf := func(raw bson.Raw) string { return db.StringAt(raw, "predecessor") }
	active, err := s.db.ReadAll(ctx, schema.ByID,
		bson.M{"_id": expr.In(seq.Map(waiting, predecessorOf)), "holds": true, "$expr": expr.Not(hasEnded())}, db.Project("_id"))
	if err != nil {
		return err
	}
	isActive := seq.GroupBy(active, func(raw bson.Raw) string { return db.StringAt(raw, "_id") })
	due := slices.DeleteFunc(waiting, func(raw bson.Raw) bool { return isActive[predecessorOf(raw)] != nil })
	return db.ForEachParallel(due, func(_ int, raw bson.Raw) error {
		id := identity{db.StringAt(raw, "queue"), db.StringAt(raw, "target"), db.StringAt(raw, "fingerprint")}
		if err := s.db.UnlessHeldUp(ctx, sweepLoad, func(ctx context.Context) error { return s.handOver(ctx, id) }); !isLocked(err) {
			return err
		}
		return nil
	})
}
