package store

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// settlingTakes bounds the wait for dependents to be told, which must not hold up the next reclaim.
const settlingTakes = 5 * time.Second

// settleAll tells the dependents that a crash, a lock or a caller's transaction has left waiting.
func (s *sweep) settleAll(ctx context.Context) error {
	waiting, done := context.WithTimeout(ctx, settlingTakes)
	defer done()
	for passed := []string{}; len(passed) < sweepPage; {
		filter := bson.M{"unsettled": true, "_id": bson.M{"$nin": passed}}
		page, err := s.loadAll(ctx, schema.Unsettled, filter, withOnly().SetLimit(sweepPage))
		if len(page) == 0 {
			return err
		}
		left, err := s.settle(waiting, seq.Map(page, (*document).address))
		if waiting.Err() != nil {
			return ctx.Err()
		}
		if err != nil || len(page) < sweepPage {
			return err
		}
		passed = append(passed, seq.Map(left, func(a db.Address) string { return a.ID })...)
	}
	return nil
}

// checkAwaited is for endings that left no mark: that of a process of an earlier release, and a deletion by hand.
func (s *sweep) checkAwaited(ctx context.Context, leftovers []leftover) error {
	awaited := map[string]bool{}
	for _, l := range leftovers {
		if l.Told == standingOpen {
			awaited[l.Dependency] = true
		}
	}
	if len(awaited) == 0 {
		return nil
	}
	found, err := s.loadAll(ctx, schema.ByID, bson.M{"_id": expr.In(slices.Collect(maps.Keys(awaited)))}, withOnly("requiresManualReview"))
	if err != nil {
		return err
	}
	var ended []db.Address
	for _, d := range found {
		delete(awaited, d.ID)
		if d.ended() {
			ended = append(ended, d.address())
		}
	}
	var result settled
	if len(awaited) > 0 {
		s.tellAll(ctx, &telling{Store: s.Store, gone: slices.Collect(maps.Keys(awaited))}, &result)
	}
	keep := bson.M{"$set": bson.M{"unsettled": true}, "$rename": bson.M{"expireAt": "keptUntil"}}
	return errors.Join(result.err, s.writeUnlessLocked(ctx, s.db.Updates(ended, nil, keep)))
}

// writeUnlessLocked leaves what a lock holds up to a later look.
func (s *sweep) writeUnlessLocked(ctx context.Context, statements []mongo.WriteModel) error {
	if len(statements) == 0 {
		return nil
	}
	err := s.db.UnlessHeldUp(ctx, db.Load{Signals: sweepPage, Bytes: sweepLoad.Bytes}, func(ctx context.Context) error {
		_, err := s.db.WriteAll(ctx, statements)
		return err
	})
	if isLocked(err) {
		return nil
	}
	return err
}

// letGoAll looks at the signals whose own retention is over. Each is kept for another while if a
// dependent may still run and read it, or if the cause that cancelled it is still stored. The rest expire.
func (s *sweep) letGoAll(ctx context.Context) error {
	due := bson.M{"keptUntil": bson.M{"$lte": s.request.At}, "unsettled": bson.M{"$ne": true}}
	holdEnds := expr.If("$oncePerIncident", bson.M{"$add": bson.A{"$deduplication.lastSeenAt", defaults.IncidentHold.Milliseconds()}}, nil)
	expire := []bson.M{{"$set": bson.M{"expireAt": bson.M{"$max": bson.A{"$keptUntil", holdEnds}}, "keptUntil": "$$REMOVE"}}}
	keep := bson.M{"$set": bson.M{"keptUntil": s.request.At.Add(recheckAfter)}}
	for began := time.Now(); time.Since(began) < leftoversTake; {
		page, err := s.loadAll(ctx, schema.KeptUntil, due, withOnly("cancelCause").SetLimit(letGoPage))
		if len(page) == 0 {
			return err
		}
		var needed map[string]bool
		var certain bool
		// Across shards, only a transaction is sure to see a new edge together with its dependent.
		err = s.db.AtomicallyIf(ctx, s.db.Sharded(), func(ctx context.Context) (err error) {
			needed, certain, err = s.stillNeeded(ctx, page)
			return err
		})
		if err != nil {
			return err
		}
		isNeeded := seq.GroupBy(seq.Map(page, (*document).address), func(a db.Address) bool { return needed[a.ID] })
		statements := s.db.UpdatesTogether(isNeeded[true], due, keep)
		if certain && len(isNeeded[false]) > 0 {
			statements = append(statements, mongo.NewUpdateManyModel().SetFilter(expr.Merge(s.db.AnyOf(isNeeded[false]), due)).SetUpdate(expire).SetHint(schema.ByID))
		}
		if err := s.writeUnlessLocked(ctx, statements); err != nil || certain && len(page) < letGoPage {
			return err
		}
	}
	return nil
}

const letGoPage = 250

// stillNeeded returns those of signals that must be kept. It reads one page of their edges, and marks the ones
// that are spent, so that the next call gets further. Unless it is certain, more of signals may be needed.
func (s *sweep) stillNeeded(ctx context.Context, signals []*document) (needed map[string]bool, certain bool, err error) {
	ids := seq.GroupBy(signals, func(d *document) bool { return d.Phase == Completed })
	idsOf := func(some []*document) bson.M { return expr.In(seq.Map(some, func(d *document) string { return d.ID })) }
	edges, err := db.Find[edge](ctx, s.db, s.db.Collection(schema.Edges), bson.M{"$or": bson.A{
		bson.M{"dependency": idsOf(ids[true]), "told": bson.M{"$ne": standingSpent}},
		bson.M{"dependency": idsOf(ids[false]), "told": bson.M{"$ne": standingSpent}, "afterFailure": true},
	}}, options.Find().SetHint(schema.ByDependency).SetLimit(sweepPage))
	if err != nil {
		return nil, false, err
	}
	others := slices.Concat(seq.Map(edges, func(e edge) string { return e.Signal }), seq.Map(signals, func(d *document) string { return d.CancelCause }))
	found, err := s.db.ReadAll(ctx, schema.ByID, bson.M{"_id": expr.In(others), "phase": bson.M{"$ne": Completed}}, db.Project("_id"))
	if err != nil {
		return nil, false, err
	}
	mayRun := seq.GroupBy(found, func(raw bson.Raw) string { return db.StringAt(raw, "_id") })

	needed = map[string]bool{}
	for _, d := range signals {
		needed[d.ID] = mayRun[d.CancelCause] != nil
	}
	isSpent := seq.GroupBy(edges, func(e edge) bool { return mayRun[e.Signal] == nil })
	for _, e := range isSpent[false] {
		needed[e.Dependency] = true
	}
	return needed, len(edges) < sweepPage, s.retell(ctx, isSpent[true], func(edge) standing { return standingSpent })
}
