package store

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// To adopt a stored signal is to make it a dependency: it no longer expires by itself, and a write
// that was decided without knowing of dependents no longer matches it. That is done before the
// batch's transaction where it can be, since that would lose to every claim on one of the signals.

// adoptChunk bounds a write to signals whose size is not known.
const adoptChunk = 250

// adopting is the write. It changes nothing in an active signal that has dependents already, unless it is to be unsettled.
func adopting(ids []string, unsettle bool) []mongo.WriteModel {
	retention := bson.M{"$max": bson.A{"$expireAt", "$keptUntil"}}
	fields := bson.M{
		"hasDependents": true, "expireAt": "$$REMOVE",
		// The sweep may just have found that no dependent needs it, and must look again.
		"keptUntil": expr.If(retention, bson.M{"$max": bson.A{retention, expr.FromNow(recheckAfter)}}, "$$REMOVE"),
	}
	if unsettle { // the beat makes it conflict with a telling that is about to remove an earlier mark
		fields["unsettled"], fields["beat"] = true, beat()
	}
	return []mongo.WriteModel{mongo.NewUpdateManyModel().SetFilter(bson.M{"_id": expr.In(ids)}).SetUpdate([]bson.M{{"$set": fields}}).SetHint(schema.ByID)}
}

// unadopted returns the ids of the dependencies that were stored before this batch, and are not adopted yet.
func (w *whole) unadopted() (ids []string) {
	for _, o := range w.fresh {
		ids = append(ids, seq.Map(o.After, w.idOf)...)
	}
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(ids))), func(id string) bool { return id == "" || w.adopted[id] != "" })
}

// adopt notes which of the signals are Completed. Any other counts as open until it has told its news.
func (w *whole) adopt(ctx context.Context, ids []string) error {
	ids, err := w.withinScope(ctx, ids)
	if err != nil {
		return err
	}
	for some := range slices.Chunk(ids, adoptChunk) {
		if _, err := w.db.WriteAll(ctx, adopting(some, false)); err != nil {
			return err
		}
		filter := undeleted(bson.M{"_id": expr.In(some), "hasDependents": true, "expireAt": bson.M{"$exists": false}})
		found, err := db.Find[bson.Raw](ctx, w.db, w.db.Confirmed(schema.Signals), filter, db.Project("phase").SetBatchSize(adoptChunk+1))
		if err != nil {
			return err
		}
		for _, raw := range found {
			id := db.StringAt(raw, "_id")
			w.adopted[id] = edgeOpen
			if Phase(db.StringAt(raw, "phase")) == Completed {
				w.adopted[id] = edgeCompleted
			}
		}
	}
	return nil
}

// refuseUnknown returns an error if a request names a signal that could not be adopted.
func (w *whole) refuseUnknown() error {
	for _, o := range w.fresh {
		for _, name := range o.After {
			id := w.idOf(name)
			if id == "" || w.adopted[id] != "" {
				continue
			}
			i := slices.IndexFunc(w.all, func(other occurrence) bool { return other.result == o.result })
			if id != name {
				return &RequestError{i, invalid("after", "names %.60q, whose idempotency key leads to a signal that is no longer stored", name)}
			}
			return &RequestError{i, unknownName(name)}
		}
	}
	return nil
}

func unknownName(name string) error {
	return invalid("after", "names %.60q, which is neither the ref of an earlier request nor the id of a stored signal", name)
}

// catchUp follows the commit. The adopted signals that have ended by now tell the new dependents.
func (w *whole) catchUp(ctx context.Context) error {
	var open []string
	for id, state := range w.adopted {
		if state == edgeOpen {
			open = append(open, id)
		}
	}
	var ended []db.Address
	defer func() { w.settleSoon(ctx, ended) }()
	for some := range slices.Chunk(open, adoptChunk) {
		found, err := w.loadAll(ctx, schema.ByID, bson.M{"_id": expr.In(some), "$expr": hasEnded()}, withOnly())
		if err == nil && len(found) > 0 {
			_, err = w.db.WriteAll(ctx, adopting(seq.Map(found, func(d *document) string { return d.ID }), true))
		}
		if err != nil {
			return err
		}
		ended = append(ended, seq.Map(found, (*document).address)...)
	}
	return nil
}
