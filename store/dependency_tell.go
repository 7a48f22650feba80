package store

import (
	"context"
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
	// limit is the most edges in a page.
	limit int
	// passed identifies the dependents that are left for later, being locked or damaged.
	passed []string
	// dependents are those of the last try, until one commits.
	dependents []db.Address

	told
}

// told is the outcome of one transaction.
type told struct {
	// more says that there may be another page.
	more bool
	// returning has those of the signals that are due to be brought back.
	returning []*document
	// moved has the dependents that made each transition.
	moved map[transition][]subject
	// unsettled has the dependents that now have news of their own.
	unsettled []db.Address
}

// tell is one transaction.
func (t *telling) tell(ctx context.Context) error {
	t.told = told{moved: map[transition][]subject{}}
	news, tellers, err := t.lock(ctx)
	if err != nil || len(news) == 0 {
		return err
	}
	edges, err := t.outdatedEdges(ctx, news)
	if err != nil {
		return err
	}
	edits, err := t.moveEdges(ctx, edges, news)
	if err != nil {
		return err
	}
	var statements []mongo.WriteModel
	if !t.more && len(t.passed) == 0 {
		statements = t.db.UpdatesTogether(tellers, nil, bson.M{"$unset": schema.Keys("unsettled")})
	}
	// In order, since one of the signals may be a dependent of another, and be marked anew.
	_, err = t.db.WriteInOrder(ctx, append(statements, t.db.Edits(edits, nil)...))
	return err
}

// lock writes to the signals that are unsettled, and returns how each stands. After a conflict it writes to
// the last try's dependents too, since a transaction that read them first would lose to every duplicate in a storm.
func (t *telling) lock(ctx context.Context) (news map[string]standing, tellers []db.Address, err error) {
	touch, unsettled := bson.M{"$set": bson.M{"beat": beat()}}, bson.M{"unsettled": true}
	statements := slices.Concat(t.db.UpdatesTogether(t.signals, unsettled, touch), t.db.UpdatesTogether(t.dependents, nil, touch))
	if _, err := t.db.WriteAll(ctx, statements); err != nil {
		return nil, nil, err
	}
	found, err := t.loadAll(ctx, schema.ByID, expr.Merge(t.db.AnyOf(t.signals), unsettled), withoutPayload())
	news = make(map[string]standing, len(found))
	for _, d := range found {
		if d.mayReturn() && d.Damage == "" {
			t.returning = append(t.returning, d)
		} else {
			news[d.ID], tellers = d.standing(), append(tellers, d.address())
		}
	}
	for _, id := range t.gone {
		news[id] = standingFailed
	}
	return news, tellers, err
}

// outdatedEdges reads a page of the edges that do not have the news.
func (t *telling) outdatedEdges(ctx context.Context, news map[string]standing) ([]edge, error) {
	var branches []bson.M
	for st, ids := range seq.GroupBy(slices.Collect(maps.Keys(news)), func(id string) standing { return news[id] }) {
		branches = append(branches, bson.M{"dependency": expr.In(ids), "told": bson.M{"$nin": []standing{st, standingCompleted, standingSpent}}})
	}
	filter := bson.M{"$or": branches}
	if len(t.passed) > 0 {
		filter["signal"] = bson.M{"$nin": t.passed}
	}
	edges, err := db.Find[edge](ctx, t.db, t.db.Collection(schema.Edges), filter,
		options.Find().SetHint(schema.ByDependency).SetLimit(int64(t.limit)).SetBatchSize(settlePage+1))
	t.more, t.dependents = len(edges) == t.limit, nil

	bytes, seen := 0, map[string]bool{}
	for i, e := range edges {
		if seen[e.Signal] {
			continue
		}
		if bytes += e.Bytes; bytes > db.MaxBytes {
			edges, t.more = edges[:i], true
			break
		}
		seen[e.Signal], t.dependents = true, append(t.dependents, e.dependent())
	}
	return edges, err
}

// moveEdges gives edges the news, and returns what that makes of their dependents.
func (t *telling) moveEdges(ctx context.Context, edges []edge, news map[string]standing) ([]db.Edit, error) {
	if len(edges) == 0 {
		return nil, nil
	}
	found, err := t.loadAll(ctx, schema.ByID, t.db.AnyOf(t.dependents), withoutPayload())
	if err != nil {
		return nil, err
	}
	byDependent := seq.GroupBy(edges, func(e edge) string { return e.Signal })
	var dependents []*dependent
	for _, d := range found {
		if d.Damage != "" {
			t.cfg.Logger.Error().Str("signal", d.ID).Str("damage", d.Damage).Msg("cannot tell a signal of its dependencies: repair its document, or delete it")
			t.passed = append(t.passed, d.ID)
			delete(byDependent, d.ID)
			continue
		}
		heard := &dependent{document: d}
		if d.doomed() {
			heard.cause = d.CancelCause
		}
		for _, e := range byDependent[d.ID] {
			heard.hear(e, news[e.Dependency])
		}
		dependents = append(dependents, heard)
	}
	edges = slices.DeleteFunc(edges, func(e edge) bool { return byDependent[e.Signal] == nil })
	if err := t.retell(ctx, edges, func(e edge) standing { return news[e.Dependency] }); err != nil {
		return nil, err
	}
	return t.decide(ctx, dependents)
}

// retell stores what each of edges now tells.
func (s *Store) retell(ctx context.Context, edges []edge, news func(edge) standing) error {
	var statements []mongo.WriteModel
	for st, alike := range seq.GroupBy(edges, news) {
		these := bson.M{"_id": expr.In(seq.Map(alike, func(e edge) string { return e.ID }))}
		statements = append(statements, mongo.NewUpdateManyModel().SetFilter(these).SetUpdate(bson.M{"$set": bson.M{"told": st}}))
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
		v := t.fateOfDependent(d, now)
		edits = append(edits, db.Edit{Address: d.address(), Token: d.Token, Set: v.set, Unset: v.unset})
		if v.t != (transition{}) {
			t.moved[v.t] = append(t.moved[v.t], subject{Signal: &d.Signal})
		}
		if v.set["unsettled"] == true {
			t.unsettled = append(t.unsettled, d.address())
		}
	}
	return edits, nil
}

// anyCause identifies a signal whose failure dooms this one.
func (s *Store) anyCause(ctx context.Context, id string) (string, error) {
	failed := bson.M{"told": bson.M{"$nin": []standing{standingOpen, standingCompleted, standingSpent}}}
	edges, err := db.Find[edge](ctx, s.db, s.db.Collection(schema.Edges), expr.Merge(edgesOf(id), failed), options.Find().SetLimit(1))
	if len(edges) == 0 {
		return "", err
	}
	return edges[0].cause(), nil
}

// afterCommit runs the after-effects of the last transaction, and returns the dependents that it left unsettled.
func (t *telling) afterCommit(ctx context.Context) []db.Address {
	t.dependents = nil
	for moved, subjects := range t.moved {
		t.afterTransitionItself(ctx, moved, subjects)
	}
	return t.unsettled
}
