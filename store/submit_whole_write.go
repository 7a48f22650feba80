package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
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

// links is what a request's signal gets from the rest of its batch, and from the signals that it names.
type links struct {
	dependencies  Dependencies
	conditions    string
	hasDependents bool
}

// A whole is one try at storing a batch in one transaction.
type whole struct {
	*Store
	*wholeSubmission
	// fresh has the requests that no key has answered, and twins those that repeat the key of one.
	fresh burst
	twins twins
	// refs leads to the result that has, or will have, the id of each ref's signal.
	refs map[string]*Result
	// named has those of the results that a fresh request comes after.
	named map[*Result]bool
	// adopted has the dependencies that were stored before, and how their edges begin.
	adopted map[string]edgeState
	edges   []edge
}

// newWhole answers the requests whose keys are known. The others have no result yet.
func (s *Store) newWhole(ctx context.Context, sub *wholeSubmission) (*whole, error) {
	err := s.requireIndexes(ctx, slices.ContainsFunc(sub.all, func(o occurrence) bool { return o.Fingerprint != "" }))
	if err != nil {
		return nil, err
	}
	fresh, twins, err := s.siftByKey(ctx, sub.all)
	if err != nil {
		return nil, err
	}
	w := &whole{
		Store: s, wholeSubmission: sub, fresh: fresh, twins: twins,
		refs: map[string]*Result{}, named: map[*Result]bool{}, adopted: map[string]edgeState{},
	}
	firstOf := seq.GroupBy(twins, func(t twin) *Result { return t.later })
	for _, o := range sub.all {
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

// idOf returns the id that an entry of After stands for, or "" if its request is not stored yet.
func (w *whole) idOf(name string) string {
	if result := w.refs[name]; result != nil {
		return result.ID
	}
	return name
}

// write must run in a transaction.
func (w *whole) write(ctx context.Context) error {
	for _, step := range []func(context.Context) error{w.lockContended, w.completeFirst, w.adoptRest, w.storeFresh, w.insertEdges} {
		if err := step(ctx); err != nil {
			return w.explain(ctx, err)
		}
	}
	w.twins.answer()
	if err := w.insertKeys(ctx, w.fresh); err != nil {
		return w.explain(ctx, err)
	}
	return w.explain(ctx, w.tries.record(ctx, w.Store, w.all))
}

// explain turns a lost race into an error that makes the transaction begin again.
func (w *whole) explain(ctx context.Context, err error) error {
	switch {
	case db.RefusedByIndex(err):
		return db.Transient(err)
	case db.TooLarge(err):
		return tooLarge("the server has no room for its transaction")
	case errors.Is(err, errStopped): // the twin may be this batch's own, from a rival that has just committed
		keys := seq.Map(slices.DeleteFunc(slices.Clone(w.fresh), func(o occurrence) bool { return !o.hasKey() }), occurrence.keyID)
		taken, unread := db.Find[keyRecord](ctx, w.db, w.db.Collection(schema.IdempotencyKeys),
			bson.M{"_id": expr.In(append(keys, w.tries.keyID()))}, options.Find().SetLimit(1))
		if len(taken) > 0 {
			return db.Transient(errors.New("another submission has taken one of its keys"))
		}
		return cmp.Or(unread, err)
	}
	return err
}

// lockContended writes first to what earlier tries lost races for, or this one would lose to every duplicate in a storm too.
func (w *whole) lockContended(ctx context.Context) error {
	var statements []mongo.WriteModel
	touch := bson.M{"$set": bson.M{"beat": beat()}}
	for _, id := range w.contended {
		for _, p := range []place{holderPlace, successorPlace} {
			statements = append(statements, mongo.NewUpdateOneModel().SetFilter(id.in(p)).SetUpdate(touch).SetHint(p.index))
		}
	}
	if w.claim != nil && statements != nil {
		statements = append(statements, w.db.UpdatesTogether([]db.Address{w.claim.at}, nil, touch)...)
	}
	_, err := w.db.WriteAll(ctx, statements)
	return err
}

func (w *whole) completeFirst(ctx context.Context) error {
	if w.claim == nil {
		return nil
	}
	matched, err := w.completeAndHandOver(ctx, w.claim)
	if err == nil && !matched {
		return errNotCompleted
	}
	return err
}

func (w *whole) adoptRest(ctx context.Context) error {
	if err := w.adopt(ctx, w.unadopted()); err != nil {
		return err
	}
	return w.refuseUnknown()
}

const manyAlone = 100

// storeFresh goes in order, since a request that may be a duplicate has no id until it is stored.
// The others get theirs first, and are inserted together.
func (w *whole) storeFresh(ctx context.Context) error {
	now, err := w.db.Now(ctx)
	if err != nil {
		return err
	}
	taken, err := w.takenFingerprints(ctx)
	if err != nil {
		return err
	}
	var drafts []occurrence
	outOfTime := time.Now().Add(min(2*w.cfg.OpTimeout, wholeLasts/2))
	for i, o := range w.fresh {
		// A few that take so long mean trouble with the database, which passes. Many would take as long in every try.
		if alone := i - len(drafts); alone >= manyAlone && time.Now().After(outOfTime) {
			return tooLarge("each duplicate takes a command of its own, and there was time for only %d", alone)
		}
		o.links = w.linksOf(o)
		if o.Fingerprint != "" && taken[burst{o}.identity()] {
			err = w.offerAlone(ctx, o)
		} else {
			o.ticket = ticket{id: w.db.NewID(), at: now}
			o.result.ID, drafts = o.ticket.id, append(drafts, o)
		}
		if err != nil {
			return err
		}
		if o.result.Refusal == nil && !o.result.Duplicate {
			w.addEdges(o, now)
		}
	}
	for chunk := range db.Chunks(drafts, insertChunk, occurrence.size) {
		if _, err := w.insert(ctx, groupIntoBursts(chunk)); err != nil {
			w.cautious = w.cautious || db.RefusedByIndex(err)
			return err
		}
	}
	return nil
}

// takenFingerprints returns those that a plain insert might not get: the held, and those of several requests.
func (w *whole) takenFingerprints(ctx context.Context) (map[identity]bool, error) {
	taken := map[identity]bool{}
	for _, o := range w.fresh {
		if id := (burst{o}).identity(); o.Fingerprint != "" {
			_, repeated := taken[id]
			taken[id] = repeated || w.cautious
		}
	}
	for some := range slices.Chunk(slices.Collect(maps.Keys(taken)), insertChunk) {
		holders, err := w.holdersOf(ctx, some)
		if err != nil {
			return nil, err
		}
		for id := range holders {
			taken[id] = true
		}
	}
	return taken, nil
}

func (w *whole) offerAlone(ctx context.Context, o occurrence) error {
	err := w.deduplicate(ctx, burst{o})
	switch {
	case db.Conflicted(err):
		w.contended = append(w.contended, burst{o}.identity())
	case err != nil:
	case o.result.Refusal != nil && w.stopsAtRefusal():
		return errStopped
	case o.result.Duplicate && o.links.hasDependents:
		return w.adopt(ctx, []string{o.result.ID})
	}
	return err
}

func (w *whole) linksOf(o occurrence) links {
	l := links{hasDependents: w.named[o.result], dependencies: Dependencies{Total: len(o.After)}}
	if len(o.After) == 0 {
		return l
	}
	ids := seq.Map(o.After, w.idOf)
	for _, id := range ids {
		l.dependencies.add(cmp.Or(w.adopted[id], edgeOpen), 1)
	}
	slices.Sort(ids)
	l.conditions = fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, slices.Compact(ids), o.AfterFailure)))
	return l
}

func (w *whole) addEdges(o occurrence, now time.Time) {
	id := o.result.ID
	for i, name := range o.After {
		e := edge{
			ID: edgeID(id, i), Signal: id, Queue: o.Queue, Lane: schema.LaneOf(o.Target, o.Fingerprint, id), Bytes: o.size(),
			AfterFailure: o.AfterFailure, Dependency: w.idOf(name), CheckAt: now.Add(recheckAfter),
		}
		e.Told.State = cmp.Or(w.adopted[e.Dependency], edgeOpen)
		if w.adopted[e.Dependency] == edgeOpen { // the next sweep catches up, should this process not
			e.CheckAt = now
		}
		if name != e.Dependency {
			e.Ref = name
		}
		w.edges = append(w.edges, e)
	}
}

func (w *whole) insertEdges(ctx context.Context) error {
	for edges := range slices.Chunk(w.edges, 5*insertChunk) {
		ctx, done := w.db.WithDeadline(ctx)
		_, err := w.db.Collection(schema.Edges).InsertMany(ctx, edges)
		done()
		if err != nil {
			return err
		}
	}
	return nil
}
