package store

import (
	"context"
	"errors"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A telling brings the dependents of some signals up to date, a page of edges in each transaction.
// That writes to every signal that it decides by, so it conflicts with any other change to one.
type telling struct {
	*Store
	signals []db.Address
	// gone identifies signals that were deleted before they told anything. They count as failed.
	gone []string
	// locked identifies the dependents that are left for later. Their dependencies stay unsettled.
	locked []string
	// damaged identifies those that cannot be told. The sweep's hourly check of their edges tries again.
	damaged []string
	// contended has the dependents of a transaction that has not committed.
	contended []db.Address
	// missed has the dependents that an earlier transaction did not find.
	missed []db.Address

	last told
}

// told is the outcome of one transaction.
type told struct {
	// more says that there may be another page.
	more bool
	// returning has those of the signals that can tell nothing until they are brought back.
	returning []*document
	// heldUp has those that have told all but a locked dependent.
	heldUp []db.Address
	// moved has the dependents that made each transition.
	moved map[transition][]subject
	// unsettled has the dependents that now have news of their own.
	unsettled []db.Address
}

// tell is one transaction.
func (t *telling) tell(ctx context.Context) error {
	t.last = told{moved: map[transition][]subject{}}
	byID, tellers, err := t.lock(ctx)
	if err != nil || len(byID) == 0 {
		return err
	}
	edges, err := t.nextPage(ctx, byID)
	if err != nil {
		return err
	}
	edits, err := t.moveEdges(ctx, edges, byID)
	if err != nil {
		return err
	}
	done, err := t.finished(ctx, tellers, byID)
	if err != nil {
		return err
	}
	// In order, since one of the signals may be a dependent of another, and be marked anew.
	_, err = t.db.WriteInOrder(ctx, append(t.db.UpdatesTogether(done, nil, bson.M{"$unset": schema.Keys("unsettled")}), t.db.Edits(edits, nil)...))
	return err
}

// lock writes to the signals that are unsettled, and returns their news. After a conflict it writes to the
// last try's dependents too, since a transaction that read them first would lose to every duplicate in a storm.
func (t *telling) lock(ctx context.Context) (byID map[string]news, tellers []db.Address, err error) {
	touch, unsettled := bson.M{"$set": bson.M{"beat": beat()}}, bson.M{"unsettled": true}
	statements := slices.Concat(t.db.UpdatesTogether(t.contended, nil, touch), t.db.UpdatesTogether(t.signals, unsettled, touch))
	if _, err := t.db.WriteAll(ctx, statements); err != nil {
		return nil, nil, err
	}
	found, err := t.loadAll(ctx, schema.ByID, expr.Merge(t.db.AnyOf(t.signals), unsettled), withoutPayload())
	byID = make(map[string]news, len(found))
	for _, d := range found {
		if d.mayReturn() && d.Damage == "" {
			t.last.returning = append(t.last.returning, d)
		} else {
			byID[d.ID], tellers = d.news(), append(tellers, d.address())
		}
	}
	for _, id := range t.gone {
		byID[id] = news{State: edgeFailed}
	}
	return byID, tellers, err
}

// outdated reads edges that do not have the news, and whose dependents meet a condition.
func (t *telling) outdated(ctx context.Context, byID map[string]news, dependents bson.M, opts *options.FindOptionsBuilder) ([]edge, error) {
	var branches []bson.M
	for n, ids := range seq.GroupBy(slices.Collect(maps.Keys(byID)), func(id string) news { return byID[id] }) {
		for _, branch := range n.outdates() {
			branches = append(branches, expr.Merge(branch, bson.M{"dependency": expr.In(ids), "signal": dependents}))
		}
	}
	return db.Find[edge](ctx, t.db, t.db.Collection(schema.Edges), bson.M{"$or": branches}, opts.SetHint(schema.ByDependency))
}

// nextPage returns outdated edges, bounded in count and in the bytes of their dependents.
func (t *telling) nextPage(ctx context.Context, byID map[string]news) ([]edge, error) {
	passed := append(append([]string{}, t.locked...), t.damaged...)
	edges, err := t.outdated(ctx, byID, bson.M{"$nin": passed}, options.Find().SetLimit(settlePage).SetBatchSize(settlePage+1))
	t.last.more, t.contended = len(edges) == settlePage, nil

	bytes, seen := 0, map[string]bool{}
	for i, e := range edges {
		if seen[e.Signal] {
			continue
		}
		if bytes += e.Bytes; bytes > db.MaxBytes {
			edges, t.last.more = edges[:i], true
			break
		}
		seen[e.Signal], t.contended = true, append(t.contended, e.dependent())
	}
	return edges, err
}

// finished returns those of tellers that have nothing more to tell.
func (t *telling) finished(ctx context.Context, tellers []db.Address, byID map[string]news) ([]db.Address, error) {
	switch {
	case t.last.more:
		return nil, nil
	case len(t.locked) == 0:
		return tellers, nil
	}
	edges, err := t.outdated(ctx, byID, expr.In(t.locked), db.Project("dependency"))
	untold := seq.GroupBy(edges, func(e edge) string { return e.Dependency })
	isHeldUp := seq.GroupBy(tellers, func(at db.Address) bool { return untold[at.ID] != nil })
	t.last.heldUp = isHeldUp[true]
	return isHeldUp[false], err
}

// moveEdges gives edges the news, and returns what that makes of their dependents.
func (t *telling) moveEdges(ctx context.Context, edges []edge, byID map[string]news) ([]db.Edit, error) {
	if len(edges) == 0 {
		return nil, nil
	}
	found, err := t.loadAll(ctx, schema.ByID, t.db.AnyOf(t.contended), withoutPayload())
	if err != nil {
		return nil, err
	}
	if t.db.Sharded() && t.missesAnew(found) {
		return nil, db.Transient(errors.New("a dependent may be newer than the transaction"))
	}
	byDependent := seq.GroupBy(edges, func(e edge) string { return e.Signal })
	var dependents []*dependent
	for _, d := range found {
		if d.Damage != "" {
			t.cfg.Logger.Error().Str("signal", d.ID).Str("damage", d.Damage).Msg("cannot tell a signal of its dependencies: repair its document, or cancel it")
			t.damaged = append(t.damaged, d.ID)
			delete(byDependent, d.ID)
			continue
		}
		heard := newDependent(d)
		for _, e := range byDependent[d.ID] {
			heard.hear(e, byID[e.Dependency])
		}
		dependents = append(dependents, heard)
	}
	edges = slices.DeleteFunc(edges, func(e edge) bool { return byDependent[e.Signal] == nil })
	if err := t.retell(ctx, edges, func(e edge) news { return byID[e.Dependency] }); err != nil {
		return nil, err
	}
	return t.decide(ctx, dependents)
}

// missesAnew reports whether a dependent is missing for the first time. Each shard has a snapshot of its
// own, so an edge may be newer than that of its dependent's shard. One that the next try misses too is gone.
func (t *telling) missesAnew(found []*document) (anew bool) {
	byID := seq.GroupBy(found, func(d *document) string { return d.ID })
	for _, at := range t.contended {
		if byID[at.ID] == nil && !slices.Contains(t.missed, at) {
			t.missed, anew = append(t.missed, at), true
		}
	}
	return anew
}

// retell stores what each of edges now tells.
func (s *Store) retell(ctx context.Context, edges []edge, newsOf func(edge) news) error {
	var statements []mongo.WriteModel
	for n, alike := range seq.GroupBy(edges, newsOf) {
		these := bson.M{"_id": expr.In(seq.Map(alike, func(e edge) string { return e.ID }))}
		statements = append(statements, mongo.NewUpdateManyModel().SetFilter(these).SetUpdate(bson.M{"$set": n}))
	}
	if len(statements) == 0 {
		return nil
	}
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	_, err := s.db.Collection(schema.Edges).BulkWrite(ctx, statements)
	return err
}

func (t *telling) decide(ctx context.Context, dependents []*dependent) (edits []db.Edit, err error) {
	now, err := t.db.Now(ctx)
	if err != nil {
		return nil, err
	}
	for _, d := range dependents {
		if d.doomed() && d.cause == "" && (d.cancelledForDependency() || d.Phase == Waiting) { // the one that it had was retried
			if d.cause, err = t.anyCause(ctx, d.ID); err != nil {
				return nil, err
			}
		}
		f := t.fateOfDependent(d, now)
		edits = append(edits, f.edit(d.document))
		if f.t != (transition{}) {
			t.last.moved[f.t] = append(t.last.moved[f.t], subject{Signal: &d.Signal})
		}
		if f.unsettled {
			t.last.unsettled = append(t.last.unsettled, d.address())
		}
	}
	return edits, nil
}

// anyCause identifies a signal whose failure dooms this one.
func (s *Store) anyCause(ctx context.Context, id string) (string, error) {
	edges, err := db.Find[edge](ctx, s.db, s.db.Collection(schema.Edges), bson.M{"signal": id, "told": edgeFailed},
		options.Find().SetHint(schema.FailedEdges).SetLimit(1))
	if len(edges) == 0 {
		return "", err
	}
	return edges[0].cause(), nil
}
