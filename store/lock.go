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
	ctx, done := l.store.db.WithDeadline(ctx)
	defer done()
	mine := bson.M{
		"token": expr.Literal(l.token), "expiresAt": expr.FromNow(l.lease),
		"fence": bson.M{"$add": bson.A{bson.M{"$ifNull": bson.A{"$fence", 0}}, int64(1)}},
	}
	var stored struct {
		Token string `bson:"token"`
		Fence int64  `bson:"fence"`
	}
	err := l.store.db.Collection(schema.Locks).FindOneAndUpdate(ctx, bson.M{"_id": l.name},
		[]bson.M{{"$replaceWith": bson.M{"$cond": bson.A{expr.Reached("$expiresAt"), expr.Amend("$$ROOT", mine), "$$ROOT"}}}},
		options.FindOneAndUpdate().SetUpsert(true).SetReturnDocument(options.After)).Decode(&stored)
	if db.RefusedByIndex(err) { // a racer made the document first
		return false, nil
	}
	l.Fence = stored.Fence
	return stored.Token == l.token, err
}

// Renew starts the lease afresh, or returns [ErrLockLost]. Count it from just
// before the call.
func (l *Lock) Renew(ctx context.Context) error {
	return wrap("renew the lock", l.write(ctx, bson.M{"expiresAt": expr.FromNow(l.lease), "beat": beat()}))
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
