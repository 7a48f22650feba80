package store

import (
	"cmp"
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/migrations"
	"github.com/signal-spindle/spindle/store/internal/db"
)

// CheckInAll is [Store.CheckIn] for a process that speaks for many workers. One write lists up to 1,000.
func (s *Store) CheckInAll(ctx context.Context, workers []WorkerInfo) error {
	if err := cmp.Or(seq.Map(workers, WorkerInfo.validate)...); err != nil {
		return err
	}
	for some := range db.Chunks(workers, maxBatch, WorkerInfo.size) {
		if err := s.listWorkers(ctx, some); err != nil {
			return wrap("check in", err)
		}
	}
	_, err := s.readMeta(ctx) // which notices a newer schema
	return wrap("check in", err)
}

func (w WorkerInfo) validate() error {
	return cmp.Or(checkRequiredName("worker", w.ID), checkName("host", w.Host))
}

func (w WorkerInfo) size() int {
	size := len(w.ID) + len(w.Host)
	for _, queue := range w.Queues {
		size += len(queue)
	}
	return size
}

func (s *Store) listWorkers(ctx context.Context, workers []WorkerInfo) error {
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	now, err := s.db.Now(ctx)
	if err != nil {
		return err
	}
	_, err = s.db.Collection(schema.Workers).BulkWrite(ctx, seq.Map(workers, func(w WorkerInfo) mongo.WriteModel {
		return mongo.NewUpdateOneModel().SetFilter(bson.M{"_id": w.ID}).SetUpdate(w.listing(now)).SetUpsert(true)
	}), options.BulkWrite().SetOrdered(false))
	return err
}

// listing is the update that lists w as alive.
func (w WorkerInfo) listing(now time.Time) bson.M {
	return bson.M{
		"$set": bson.M{
			"host": w.Host, "queues": w.Queues, "slots": w.Slots, "schema": migrations.Version(), "expireAt": now.Add(silentWorkersLast),
		},
		"$unset":       schema.Keys("pulse"),
		"$currentDate": bson.M{"lastHeartbeat": true},
	}
}
