package store

import (
	"cmp"
	"context"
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
	for after := ""; ; {
		filter := bson.M{"unsettled": true, "_id": bson.M{"$gt": after}}
		page, err := s.loadAll(ctx, schema.Unsettled, filter, withOnly().SetSort(schema.Keys("_id")).SetLimit(sweepPage))
		if len(page) == 0 {
			return err
		}
		_, err = s.settle(waiting, seq.Map(page, (*document).address))
		if waiting.Err() != nil {
			return ctx.Err()
		}
		if err != nil || len(page) < sweepPage {
			return err
		}
		after = page[len(page)-1].ID
	}
}

// checkAwaited finds the changes that left no mark: an ending while a submitter was on its way and then
// crashed, a change by a process of an earlier release, and a deletion by hand.
func (s *sweep) checkAwaited(ctx context.Context, leftovers []leftover) error {
	edges := slices.DeleteFunc(slices.Clone(leftovers), func(l leftover) bool { return l.Told.State != edgeOpen && l.Told.State != edgeFailed })
	if len(edges) == 0 {
		return nil
	}
	byDependency := seq.GroupBy(edges, func(l leftover) string { return l.Dependency })
	found, err := s.readCommitted(ctx, slices.Collect(maps.Keys(byDependency)), withOnly("requiresManualReview", "cancelReason", "cancelCause"))
	if err != nil {
		return err
	}
	var changed []string
	for _, d := range seq.Map(found, decode) {
		if slices.ContainsFunc(byDependency[d.ID], func(l leftover) bool { return l.Told != d.news() }) {
			changed = append(changed, d.ID)
		}
		delete(byDependency, d.ID)
	}
	var result settled
	maps.DeleteFunc(byDependency, func(_ string, edges []leftover) bool {
		return !slices.ContainsFunc(edges, func(l leftover) bool { return l.Told.State == edgeOpen })
	})
	if len(byDependency) > 0 {
		(&telling{Store: s.Store, gone: slices.Collect(maps.Keys(byDependency))}).run(ctx, &result)
	}
	if len(changed) == 0 {
		return result.err
	}
	return cmp.Or(result.err, s.writeUnlessHeldUp(ctx, adopting(changed, true)))
}

func (s *sweep) writeUnlessHeldUp(ctx context.Context, statements []mongo.WriteModel) error {
	return s.db.UnlessHeldUp(ctx, db.Load{Signals: len(statements), Bytes: sweepLoad.Bytes}, func(ctx context.Context) error {
		_, err := s.db.WriteAll(ctx, statements)
		return err
	})
}

// letGoAll looks at the signals whose own retention is over. Each is kept for another while if a
// dependent may still run and read it, or if the cause that cancelled it is still stored. The rest expire.
func (s *sweep) letGoAll(ctx context.Context) error {
	due := bson.M{"keptUntil": bson.M{"$lte": s.request.At}, "unsettled": bson.M{"$ne": true}}
	holdEnds := expr.If("$oncePerIncident", bson.M{"$add": bson.A{"$deduplication.lastSeenAt", defaults.IncidentHold.Milliseconds()}}, nil)
	expire := []bson.M{{"$set": bson.M{
		"keptUntil": "$$REMOVE", // which a retry by an earlier release leaves on a signal that is active
		"expireAt":  expr.If(hasEnded(), bson.M{"$max": bson.A{"$keptUntil", holdEnds}}, "$$REMOVE"),
	}}}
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
			needed, certain, err = s.weighNeeds(ctx, page)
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
		switch err := s.writeUnlessHeldUp(ctx, statements); {
		case isLocked(err): // a later sweep finds them again
			return nil
		case err != nil, certain && len(page) < letGoPage:
			return err
		}
	}
	return nil
}

const letGoPage = 250

// weighNeeds returns those of signals that must be kept. It reads one page of their edges, and marks the ones
// that are spent, so that the next call gets further. Unless it is certain, more of signals may be needed.
func (s *sweep) weighNeeds(ctx context.Context, signals []*document) (needed map[string]bool, certain bool, err error) {
	isCompleted := seq.GroupBy(signals, func(d *document) bool { return d.Phase == Completed })
	live := func(some []*document) bson.M {
		return bson.M{"dependency": expr.In(seq.Map(some, func(d *document) string { return d.ID })), "told": bson.M{"$ne": edgeSpent}}
	}
	// After a failure, only a dependent with afterFailure can still run.
	filter := bson.M{"$or": bson.A{live(isCompleted[true]), expr.Merge(live(isCompleted[false]), bson.M{"afterFailure": true})}}
	edges, err := db.Find[edge](ctx, s.db, s.db.Collection(schema.Edges), filter, options.Find().SetHint(schema.ByDependency).SetLimit(sweepPage))
	if err != nil {
		return nil, false, err
	}
	others := slices.Concat(seq.Map(edges, func(e edge) string { return e.Signal }), seq.Map(signals, func(d *document) string { return d.CancelCause }))
	found, err := s.db.ReadBothWays(ctx, bson.M{"_id": expr.In(others)}, db.Project("phase"))
	if err != nil {
		return nil, false, err
	}
	stored, mayRun := map[string]bool{}, map[string]bool{}
	for _, raw := range found {
		id := db.StringAt(raw, "_id")
		stored[id], mayRun[id] = true, mayRun[id] || Phase(db.StringAt(raw, "phase")) != Completed
	}

	needed = map[string]bool{}
	for _, d := range signals {
		needed[d.ID] = stored[d.CancelCause]
	}
	isLive := seq.GroupBy(edges, func(e edge) bool { return mayRun[e.Signal] })
	for _, e := range isLive[true] {
		needed[e.Dependency] = true
	}
	return needed, len(edges) < sweepPage, s.retell(ctx, isLive[false], func(edge) news { return news{State: edgeSpent} })
}
