package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store"
)

// The baselines use the bare driver on Spindle's own collection and indexes, with
// majority writes. They keep none of its rules beyond a token.

var (
	pending    = bson.M{"queue": queue, "phase": store.Pending, "parked": false}
	claimOrder = schema.Keys("-priority", "runAt")
)

func bareClaim(token string) bson.M {
	return bson.M{
		"$set":         bson.M{"phase": store.Processing, "token": token, "claimedBy": "baseline"},
		"$inc":         bson.M{"fence": 1},
		"$currentDate": bson.M{"claimedAt": true},
	}
}

func bareFinish() bson.M {
	return bson.M{
		"$set":         bson.M{"phase": store.Completed, "expireAt": time.Now().Add(24 * time.Hour)},
		"$unset":       bson.M{"holds": true},
		"$currentDate": bson.M{"finishedAt": true},
	}
}

// baseline times drain on n signals, and adds it to the report.
func (r *run) baseline(ctx context.Context, name string, n int, drain func(context.Context, scratch) error) (rate float64, err error) {
	r.say("%s: %d signals", name, n)
	err = r.inScratch(ctx, func(s scratch) error {
		if err := s.fill(ctx, n, 0); err != nil {
			return err
		}
		rate, err = perSecond(n, func() error { return drain(ctx, s) })
		if err != nil {
			return err
		}
		r.report.add(name, rate, signalsPerSecond)
		return s.verify(ctx, n)
	})
	return rate, err
}

// naive is the obvious design: 64 loops that race on a sorted findOneAndUpdate.
func (r *run) naive(ctx context.Context) (rate float64, err error) {
	if r.naiveRate == 0 {
		r.naiveRate, err = r.baseline(ctx, "Baseline: naive loop", r.Signals/20, drainNaively)
	}
	return r.naiveRate, err
}

func drainNaively(ctx context.Context, s scratch) error {
	group, ctx := errgroup.WithContext(ctx)
	for range 64 {
		group.Go(func() error {
			for {
				token := rand.Text()
				signal, err := s.signals.FindOneAndUpdate(ctx, pending, bareClaim(token),
					options.FindOneAndUpdate().SetSort(claimOrder).SetHint(schema.Ready)).Raw()
				if errors.Is(err, mongo.ErrNoDocuments) {
					return nil
				}
				if err == nil {
					_, err = s.signals.UpdateOne(ctx, bson.M{"_id": signal.Lookup("_id"), "token": token}, bareFinish())
				}
				if err != nil {
					return err
				}
			}
		})
	}
	return group.Wait()
}

// floor is the driver at its best: one cursor over the whole backlog, and four
// disjoint batches of 256 in flight, each write an updateMany in a transaction.
func (r *run) floor(ctx context.Context) (float64, error) {
	return r.baseline(ctx, "Baseline: batched floor", r.Signals, func(ctx context.Context, s scratch) error {
		const size = 256
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(4)
		cursor, err := s.signals.Find(ctx, pending, options.Find().SetSort(claimOrder).SetHint(schema.Ready).SetBatchSize(size))
		if err != nil {
			return err
		}
		defer cursor.Close(ctx)
		for more := true; more; {
			var ids []string
			for len(ids) < size && cursor.Next(ctx) {
				ids = append(ids, cursor.Current.Lookup("_id").StringValue())
			}
			more = len(ids) == size
			if len(ids) > 0 {
				group.Go(func() error { return r.floorBatch(ctx, s, ids) })
			}
		}
		return cmp.Or(group.Wait(), cursor.Err())
	})
}

func (r *run) floorBatch(ctx context.Context, s scratch, ids []string) error {
	session, err := r.client.StartSession()
	if err != nil {
		return err
	}
	defer session.EndSession(ctx)
	write := func(field, value string, update bson.M) (err error) {
		updateMany := func(ctx context.Context) (any, error) {
			return s.signals.UpdateMany(ctx, bson.M{"_id": bson.M{"$in": ids}, field: value}, update, options.UpdateMany().SetHint(schema.ByID))
		}
		if r.report.Topology == standalone {
			_, err = updateMany(ctx)
		} else {
			_, err = session.WithTransaction(ctx, updateMany,
				options.Transaction().SetWriteConcern(writeconcern.Majority()).SetReadPreference(readpref.Primary()))
		}
		return err
	}
	token := rand.Text()
	if err := write("phase", string(store.Pending), bareClaim(token)); err != nil {
		return err
	}
	return write("token", token, bareFinish())
}
