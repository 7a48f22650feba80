package bench

import (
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

// drainAtTheFloor is the driver at its best with no more signals claimed than the main drain has slots.
// One cursor reads the whole backlog ahead, and two loops each hold a batch of half the slots.
func (r *run) drainAtTheFloor(ctx context.Context, s scratch) error {
	const loops = 2
	group, ctx := errgroup.WithContext(ctx)
	batches := make(chan []string, loops)
	group.Go(func() error {
		defer close(batches)
		return s.readAhead(ctx, r.mainDrain().slots/loops, batches)
	})
	for range loops {
		group.Go(func() error { return r.workOff(ctx, s, batches) })
	}
	return group.Wait()
}

// readAhead reads whole documents, since a handler would need them.
func (s scratch) readAhead(ctx context.Context, size int, batches chan<- []string) error {
	cursor, err := s.signals.Find(ctx, pending, options.Find().SetSort(claimOrder).SetHint(schema.Ready).SetBatchSize(int32(size)))
	if err != nil {
		return err
	}
	defer cursor.Close(ctx)
	for {
		var ids []string
		for len(ids) < size && cursor.Next(ctx) {
			ids = append(ids, cursor.Current.Lookup("_id").StringValue())
		}
		if len(ids) == 0 {
			return cursor.Err()
		}
		select {
		case batches <- ids:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// workOff completes each batch in the same commit that claims the next.
func (r *run) workOff(ctx context.Context, s scratch, batches <-chan []string) error {
	token := rand.Text()
	var claimed []string
	for {
		next := <-batches
		err := r.inOneCommit(ctx, func(ctx context.Context) error {
			if err := s.updateAll(ctx, claimed, "token", token, bareFinish()); err != nil {
				return err
			}
			return s.updateAll(ctx, next, "phase", string(store.Pending), bareClaim(token))
		})
		if err != nil || len(next) == 0 {
			return err
		}
		claimed = next
	}
}

// updateAll updates those of the signals whose field has the value.
func (s scratch) updateAll(ctx context.Context, ids []string, field, value string, update bson.M) error {
	if len(ids) == 0 {
		return nil
	}
	_, err := s.signals.UpdateMany(ctx, bson.M{"_id": bson.M{"$in": ids}, field: value}, update, options.UpdateMany().SetHint(schema.ByID))
	return err
}

// inOneCommit runs write in a transaction, if the deployment has them.
func (r *run) inOneCommit(ctx context.Context, write func(context.Context) error) error {
	if r.report.Topology == standalone {
		return write(ctx)
	}
	session, err := r.client.StartSession()
	if err != nil {
		return err
	}
	defer session.EndSession(ctx)
	_, err = session.WithTransaction(ctx, func(ctx context.Context) (any, error) { return nil, write(ctx) },
		options.Transaction().SetWriteConcern(writeconcern.Majority()).SetReadPreference(readpref.Primary()))
	return err
}
