package store

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// links is what a request's signal gets from the rest of its batch, and from the signals that it names.
type links struct {
	dependencies  Dependencies
	conditions    string
	hasDependents bool
}

// A whole is one try at storing a batch in one transaction.
type whole struct {
	*Store
	all burst
	// fresh has the requests that no key has answered, and twins those that repeat the key of one.
	fresh burst
	twins twins
	// stopsAtRefusal says that nothing is to be stored unless everything is.
	stopsAtRefusal bool
	// refs leads to the result that has, or will have, the id of each ref's signal.
	refs map[string]*Result
	// named has those of the results that a fresh request comes after.
	named map[*Result]bool

	// completed has each dependency that the transaction has written, and says whether it is Completed.
	completed map[string]bool
	// failed has those that must tell their new dependents of a failure.
	failed []db.Address
	edges  []edge
}

// newWhole answers the requests whose keys are known. The others have no result yet.
func (s *Store) newWhole(ctx context.Context, all burst) (*whole, error) {
	w := &whole{
		Store: s, all: all, stopsAtRefusal: slices.ContainsFunc(all, occurrence.hasRef),
		refs: map[string]*Result{}, named: map[*Result]bool{}, completed: map[string]bool{},
	}
	err := s.requireIndexes(ctx, slices.ContainsFunc(all, func(o occurrence) bool { return o.Fingerprint != "" }))
	if err != nil {
		return nil, err
	}
	fresh, twins, err := s.siftByKey(ctx, all)
	if err != nil {
		return nil, err
	}
	w.fresh, w.twins = slices.Clone(fresh), twins
	firstOf := seq.GroupBy(twins, func(t twin) *Result { return t.later })
	for _, o := range all {
		w.refs[o.Ref] = o.result
		if pair := firstOf[o.result]; pair != nil {
			w.refs[o.Ref] = pair[0].first
		}
	}
	for _, o := range fresh {
		for _, name := range o.After {
			w.named[w.refs[name]] = true
		}
	}
	return w, nil
}

func (w *whole) hasRefusal() bool {
	return slices.ContainsFunc(w.all, func(o occurrence) bool { return o.result.Refusal != nil })
}

// idOf returns the id that an entry of After stands for, or "" if its request is not stored yet.
func (w *whole) idOf(name string) string {
	if result := w.refs[name]; result != nil {
		return result.ID
	}
	return name
}

// write must run in a transaction.
func (w *whole) write(ctx context.Context) error {
	err := w.adoptStored(ctx)
	if err == nil {
		err = w.storeFresh(ctx)
	}
	for edges := range slices.Chunk(w.edges, 5*insertChunk) {
		if err == nil {
			err = w.insertEdges(ctx, edges)
		}
	}
	if err == nil {
		err = w.insertKeys(ctx, w.fresh)
	}
	w.twins.answer()
	switch {
	case db.RefusedByIndex(err):
		return db.Transient(err)
	case db.TooLarge(err):
		return tooLarge("the server has no room for its transaction")
	}
	return err
}

// adoptStored adopts the dependencies that were stored before this batch, and refuses any that is not there.
func (w *whole) adoptStored(ctx context.Context) error {
	var ids []string
	for _, o := range w.fresh {
		ids = append(ids, seq.Map(o.After, w.idOf)...)
	}
	ids = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(ids))), func(id string) bool { return id == "" })
	for some := range slices.Chunk(ids, insertChunk) {
		if err := w.adopt(ctx, some...); err != nil {
			return err
		}
	}
	for _, o := range w.fresh {
		for _, name := range o.After {
			id := w.idOf(name)
			if _, stored := w.completed[id]; stored || id == "" {
				continue
			}
			i := slices.IndexFunc(w.all, func(other occurrence) bool { return other.result == o.result })
			if id != name {
				return &RequestError{i, invalid("after", "names %.60q, whose idempotency key leads to a signal that is no longer stored", name)}
			}
			return &RequestError{i, invalid("after", "names %.60q, which is neither the ref of an earlier request nor the id of a stored signal", name)}
		}
	}
	return nil
}

// adopt makes stored signals into dependencies, and notes how they stand. That cannot change before the
// commit, and a write that was decided without knowing of dependents no longer matches.
func (w *whole) adopt(ctx context.Context, ids ...string) error {
	these, retention := bson.M{"_id": expr.In(ids)}, bson.M{"$max": bson.A{"$expireAt", "$keptUntil"}}
	update := []bson.M{{"$set": bson.M{
		"hasDependents": true, "beat": beat(), "expireAt": "$$REMOVE",
		// The sweep may just have found that no dependent needs it, and must look again.
		"keptUntil": expr.If(retention, bson.M{"$max": bson.A{retention, expr.FromNow(recheckAfter)}}, "$$REMOVE"),
		"unsettled": expr.If(hasFailed(), true, "$unsettled"),
	}}}
	if _, err := w.db.WriteAll(ctx, []mongo.WriteModel{mongo.NewUpdateManyModel().SetFilter(these).SetUpdate(update).SetHint(schema.ByID)}); err != nil {
		return err
	}
	found, err := w.loadAll(ctx, schema.ByID, these, withOnly("requiresManualReview"))
	for _, d := range found {
		w.completed[d.ID] = d.Phase == Completed
		if d.standing().isFailure() {
			w.failed = append(w.failed, d.address())
		}
	}
	return err
}

// storeFresh goes in order, since a request with a fingerprint has no id until it is stored. The others get theirs first, and go together.
func (w *whole) storeFresh(ctx context.Context) error {
	now, err := w.db.Now(ctx)
	if err != nil {
		return err
	}
	var plain []occurrence
	for _, o := range w.fresh {
		o.links = w.linksOf(o)
		if o.Fingerprint == "" {
			o.ticket = ticket{id: w.db.NewID(), at: now}
			o.result.ID, plain = o.ticket.id, append(plain, o)
		} else if err := w.storeFingerprinted(ctx, o); err != nil {
			return err
		}
		if o.result.Refusal == nil && !o.result.Duplicate {
			w.addEdges(o, now)
		}
	}
	for chunk := range db.Chunks(plain, insertChunk, occurrence.size) {
		if _, err := w.insert(ctx, groupIntoBursts(chunk)); err != nil {
			return err
		}
	}
	return nil
}

func (w *whole) storeFingerprinted(ctx context.Context, o occurrence) error {
	err := w.deduplicate(ctx, burst{o})
	switch {
	case err != nil:
		return err
	case o.result.Refusal != nil && w.stopsAtRefusal:
		return errStopped
	case o.result.Duplicate && o.links.hasDependents:
		return w.adopt(ctx, o.result.ID)
	}
	return nil
}

// linksOf counts a dependency that has failed as unfinished. It tells of its failure after the commit, like any other.
func (w *whole) linksOf(o occurrence) links {
	l := links{hasDependents: w.named[o.result], dependencies: Dependencies{Total: len(o.After)}}
	if len(o.After) == 0 {
		return l
	}
	ids := seq.Map(o.After, w.idOf)
	for _, id := range ids {
		l.dependencies.add(w.standingOf(id), 1)
	}
	slices.Sort(ids)
	l.conditions = fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, slices.Compact(ids), o.AfterFailure)))
	return l
}

func (w *whole) standingOf(id string) standing {
	if w.completed[id] {
		return standingCompleted
	}
	return standingOpen
}

func (w *whole) addEdges(o occurrence, now time.Time) {
	id := o.result.ID
	for i, name := range o.After {
		e := edge{
			ID: edgeID(id, i), Signal: id, Queue: o.Queue, Lane: schema.LaneOf(o.Target, o.Fingerprint, id), Bytes: o.size(),
			AfterFailure: o.AfterFailure, Dependency: w.idOf(name), CheckAt: now.Add(recheckAfter),
		}
		e.Told = w.standingOf(e.Dependency)
		if name != e.Dependency {
			e.Ref = name
		}
		w.edges = append(w.edges, e)
	}
}

func (w *whole) insertEdges(ctx context.Context, edges []edge) error {
	ctx, done := w.db.WithDeadline(ctx)
	defer done()
	_, err := w.db.Collection(schema.Edges).InsertMany(ctx, edges)
	return err
}
