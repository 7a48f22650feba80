package worker_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/internal/testdb/proxy"
	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
)

func TestAnAtMostOnceHandlerThatDiesGoesToReview(t *testing.T) {
	w := newWorld(t)
	w.run(w.store, worker.Config{}, func(_ context.Context, spin *worker.Spin) error {
		if spin.Fingerprint == "exits" {
			runtime.Goexit()
		}
		panic(worker.Permanent(errors.New("after its effect")))
	})
	for _, req := range []store.Request{{Fingerprint: "exits", AtMostOnce: true}, {Fingerprint: "panics", AtMostOnce: true}} {
		id := w.submit(req)
		assert.True(t, w.await(id, store.Timeout).RequiresManualReview)
		assert.Equal(t, id, w.submit(req), "a resend does not do the work again")
	}
}

func TestATransactionThatIsRunAgainStoresNothing(t *testing.T) {
	w, client := newWorld(t), testdb.Client(t)
	payments := client.Database(w.database).Collection("payments")
	require.NoError(t, payments.Database().CreateCollection(t.Context(), payments.Name()))
	var log lockedBuffer
	errs := make(chan error, 2)
	pool := w.run(w.open(store.Config{Client: client}), worker.Config{Logger: zerolog.New(&log)}, func(ctx context.Context, spin *worker.Spin) (err error) {
		for range 2 {
			err = client.UseSession(ctx, func(ctx context.Context) error {
				return second(mongo.SessionFromContext(ctx).WithTransaction(ctx, func(ctx context.Context) (any, error) {
					return nil, cmp.Or(second(payments.InsertOne(ctx, bson.M{})), spin.Complete(ctx))
				}))
			})
			errs <- err
		}
		return err
	})
	id := w.submit(store.Request{})
	require.NoError(t, receive(w, errs))
	require.ErrorIs(t, receive(w, errs), store.ErrAlreadyCompleted)
	require.NoError(t, pool.stop())
	n, err := payments.CountDocuments(t.Context(), bson.M{})
	require.NoError(t, err)
	assert.EqualValues(t, 1, n)
	assert.Equal(t, store.Completed, w.get(id).Phase)
	assert.Regexp(t, `"level":"warn".*already completed.*its handler then returned an error`, log.String())
}

// ignoresItsContext is a handler that says when it has begun, and returns when told.
func ignoresItsContext(w *world) (_ worker.HandlerFunc, began <-chan *worker.Spin, finish chan<- struct{}) {
	spins, finished := make(chan *worker.Spin, 10), make(chan struct{})
	return func(_ context.Context, spin *worker.Spin) error {
		spins <- spin
		select {
		case <-finished:
		case <-w.Context().Done():
		}
		return nil
	}, spins, finished
}

func TestAStuckHandlerKeepsItsTarget(t *testing.T) {
	w := newWorld(t)
	w.distribute(w.store)
	handle, began, finish := ignoresItsContext(w)
	pool := w.run(w.store, worker.Config{Timing: brisk}, handle)
	// The one without a target is the clock: it is reclaimed when the other would have been.
	stuck, clock := w.submit(store.Request{Target: "t"}), w.submit(store.Request{})
	receive(w, began)
	receive(w, began)
	next := w.submit(store.Request{Target: "t"})
	require.NoError(t, second(w.store.Cancel(t.Context(), stuck)))
	w.until("a stuck slot", func() bool { return pool.metric("slots", "stuck") == 1 })
	require.NoError(t, second(w.store.Cancel(t.Context(), clock)))
	w.await(clock, store.Cancelled)
	assert.Equal(t, store.Processing, w.get(stuck).Phase)
	assert.Zero(t, w.get(next).Fence)

	close(finish)
	w.await(next, store.Completed)
}

func TestAPoolStartsNothingOnTheTargetOfAHandlerThatOutlastsItsClaim(t *testing.T) {
	w := newWorld(t)
	w.distribute(w.store)
	st, link := w.behindLink()
	handle, began, finish := ignoresItsContext(w)
	w.run(st, worker.Config{Timing: brisk}, handle)
	id := w.submit(store.Request{Target: "t"})
	receive(w, began)
	link.Cut()
	w.await(id, store.Pending)
	link.Restore()

	claimedAt := w.await(id, store.Processing).ClaimedAt
	w.until("a heartbeat", func() bool { return w.get(id).ClaimedAt.After(claimedAt) })
	require.Empty(t, began)
	close(finish)
	w.await(id, store.Completed)
}

func TestACancelBeforeTheHandlerNeedsNoReview(t *testing.T) {
	w := newWorld(t)
	st, link := w.behindLink()
	id := w.submit(store.Request{AtMostOnce: true})
	link.Set(proxy.Trap{
		Request: func(command []byte) bool { return bytes.Contains(command, []byte("$acknowledged")) },
		Spring:  func([]byte) bool { return assert.NoError(t, second(w.store.Cancel(t.Context(), id))) },
	})
	var spins atomic.Int64
	pool := w.run(st, worker.Config{}, func(context.Context, *worker.Spin) error { spins.Add(1); return nil })
	assert.False(t, w.await(id, store.Cancelled).RequiresManualReview)
	w.until("the count", func() bool { return pool.metric("spins_total", "cancelled") == 1 })
	assert.Zero(t, pool.metric("claims_lost_total"))
	assert.Zero(t, spins.Load())
}

func TestAShutdownBeforeTheHandlerNeedsNoReview(t *testing.T) {
	w := newWorld(t)
	st, link := w.behindLink()
	acknowledging, stopping := make(chan struct{}), make(chan struct{})
	link.Set(proxy.Trap{
		Request: func(command []byte) bool { return bytes.Contains(command, []byte("$acknowledged")) },
		Spring:  func([]byte) bool { close(acknowledging); <-stopping; return true },
	})
	handle, began, stopped := untilCancelled()
	pool := w.run(st, worker.Config{}, handle)
	w.submit(store.Request{}) // it is acknowledged by its claim, and shows when the drain is over
	receive(w, began)
	id := w.submit(store.Request{AtMostOnce: true})
	receive(w, acknowledging)
	go func() {
		<-stopped
		close(stopping)
	}()
	require.NoError(t, pool.stop())
	signal := w.get(id)
	assert.Equal(t, store.Pending, signal.Phase)
	assert.Zero(t, signal.Attempt)
}
