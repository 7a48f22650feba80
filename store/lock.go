package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/metrics"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A Lock is a lease on a name. Like a claim it can lapse while its holder is
// frozen, so pass Fence on to whatever the lock guards.
type Lock struct {
	// Fence is higher than that of every earlier holder of the name.
	Fence int64

	store       *Store
	name, token string
	lease       time.Duration
	acquiredAt  time.Time
	observed    sync.Once
}

type lockMetrics struct {
	acquired, heldByAnother, failed prometheus.Counter
	waitTime, holdTime              prometheus.Observer
}

func newLockMetrics(set *metrics.Set) lockMetrics {
	attempts := set.Counter(metrics.LockAttempts)
	return lockMetrics{
		acquired:      attempts.WithLabelValues("acquired"),
		heldByAnother: attempts.WithLabelValues("held"),
		failed:        attempts.WithLabelValues("error"),
		waitTime:      set.Histogram(metrics.LockWaitTime).WithLabelValues(),
		holdTime:      set.Histogram(metrics.LockHoldTime).WithLabelValues(),
	}
}

// TryLock takes the lock with this name for lease, or for 30 s if that is zero.
// It returns [ErrLockHeld] if another has it; any other error means that the
// database did not answer.
func (s *Store) TryLock(ctx context.Context, name string, lease time.Duration) (*Lock, error) {
	return s.lock(ctx, name, lease, false)
}

// Lock is like [Store.TryLock], but waits for the lock until ctx ends.
func (s *Store) Lock(ctx context.Context, name string, lease time.Duration) (*Lock, error) {
	return s.lock(ctx, name, lease, true)
}

func (s *Store) lock(ctx context.Context, name string, lease time.Duration, wait bool) (*Lock, error) {
	if err := cmp.Or(checkRequiredName("name", name), checkSpan("lease", lease)); err != nil {
		return nil, err
	}
	l := &Lock{store: s, name: name, token: rand.Text(), lease: cmp.Or(lease, defaults.LockLease)}
	began := time.Now()
	for try := 1; ; try++ {
		acquired, err := l.acquire(ctx)
		switch {
		case err != nil:
			s.lockMetrics.failed.Inc()
			return nil, wrap("take the lock", err)
		case acquired:
			l.acquiredAt = time.Now()
			s.lockMetrics.acquired.Inc()
			s.lockMetrics.waitTime.Observe(time.Since(began).Seconds())
			return l, nil
		}
		s.lockMetrics.heldByAnother.Inc()
		if !wait {
			return nil, ErrLockHeld
		}
		if !pace.Sleep(ctx, pace.Backoff(try, 5*time.Millisecond, 500*time.Millisecond)) {
			return nil, fmt.Errorf("%w: %w", ErrLockHeld, ctx.Err())
		}
	}
}

// acquire takes the lock if it is new or has expired. The document is never
// deleted, because it remembers the fence.
func (l *Lock) acquire(ctx context.Context) (bool, error) {
	now, err := l.now(ctx)
	if err != nil {
		return false, ignoreRacer(err)
	}
	mine := bson.M{
		"token": expr.Literal(l.token), "expiresAt": l.endFrom(now),
		"lease": expr.Literal(bson.M{"token": l.token, "ms": l.lease.Milliseconds()}),
		"fence": bson.M{"$add": bson.A{bson.M{"$ifNull": bson.A{"$fence", 0}}, int64(1)}},
	}
	// After a step back of the clock, a dead holder must not keep the lock for the length of
	// the step. The margin is for a renewal that overtakes this command. A holder of schema
	// version 1 stores no lease, and leaves its predecessor's.
	margin := l.store.cfg.OpTimeout.Milliseconds()
	longest := expr.If(bson.M{"$eq": bson.A{"$lease.token", "$token"}}, bson.M{"$add": bson.A{now, "$lease.ms", margin}}, nil)
	theirs := bson.M{"expiresAt": bson.M{"$min": bson.A{"$expiresAt", longest}}}

	var stored struct {
		Token string `bson:"token"`
		Fence int64  `bson:"fence"`
	}
	ctx, done := l.store.db.WithDeadline(ctx)
	defer done()
	err = l.store.db.Collection(schema.Locks).FindOneAndUpdate(ctx, bson.M{"_id": l.name},
		[]bson.M{{"$replaceWith": expr.If(bson.M{"$lte": bson.A{"$expiresAt", now}}, expr.Amend("$$ROOT", mine), expr.Amend("$$ROOT", theirs))}},
		options.FindOneAndUpdate().SetUpsert(true).SetReturnDocument(options.After)).Decode(&stored)
	l.Fence = stored.Fence
	return stored.Token == l.token, ignoreRacer(err)
}

// ignoreRacer returns nil if err says only that a racer made the document first.
func ignoreRacer(err error) error {
	if db.RefusedByIndex(err) {
		return nil
	}
	return err
}

// now returns the pipeline expression for the time by which leases begin and end. Through a mongos,
// $$NOW is the clock of that mongos. So there the shard first stamps its own time on the lock.
func (l *Lock) now(ctx context.Context) (string, error) {
	if !l.store.db.Sharded() {
		return "$$NOW", nil
	}
	ctx, done := l.store.db.WithDeadline(ctx)
	defer done()
	_, err := l.store.db.Collection(schema.Locks).UpdateByID(ctx, l.name, bson.M{"$currentDate": bson.M{"now": true}}, options.UpdateOne().SetUpsert(true))
	return "$now", err
}

func (l *Lock) endFrom(now string) bson.M { return bson.M{"$add": bson.A{now, l.lease.Milliseconds()}} }

// Renew starts the lease afresh, or returns [ErrLockLost]. Count it from just
// before the call.
func (l *Lock) Renew(ctx context.Context) error {
	now, err := l.now(ctx)
	if err == nil {
		err = l.write(ctx, bson.M{"expiresAt": l.endFrom(now), "beat": beat()})
	}
	return wrap("renew the lock", err)
}

// Release frees the lock. It returns [ErrLockLost], and changes nothing, if the
// lock is no longer this holder's.
func (l *Lock) Release(ctx context.Context) error {
	defer l.observeHoldTime()
	return wrap("release the lock", l.write(ctx, bson.M{"token": "$$REMOVE", "expiresAt": "$$REMOVE"}))
}

func (l *Lock) write(ctx context.Context, set bson.M) error {
	ctx, done := l.store.db.WithDeadline(ctx)
	defer done()
	result, err := l.store.db.Collection(schema.Locks).UpdateOne(ctx, bson.M{"_id": l.name, "token": l.token}, []bson.M{{"$set": set}})
	if err == nil && result.MatchedCount == 0 {
		l.observeHoldTime()
		return ErrLockLost
	}
	return err
}

func (l *Lock) observeHoldTime() {
	l.observed.Do(func() { l.store.lockMetrics.holdTime.Observe(time.Since(l.acquiredAt).Seconds()) })
}
