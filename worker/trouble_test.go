package worker_test

import (
	"bytes"
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
)

// holdOpen submits req in a caller's transaction, and leaves that open until end.
func (w *world) holdOpen(req store.Request) (end func()) {
	client := testdb.Client(w)
	session, err := client.StartSession()
	require.NoError(w, err)
	require.NoError(w, session.StartTransaction())
	_, err = w.open(store.Config{Client: client}).Submit(mongo.NewSessionContext(w.Context(), session), req)
	require.NoError(w, err)
	end = sync.OnceFunc(func() { session.EndSession(context.Background()) })
	w.Cleanup(end)
	return end
}

// steady leaves a heartbeat the time to go round a lock.
var steady = store.Timing{Heartbeat: 4 * time.Second, ReclaimAfter: 16 * time.Second, AckTimeout: time.Second}

func TestALockedSignalCostsOnlyItsOwnSpin(t *testing.T) {
	w := newWorld(t)
	locked := store.Request{Queue: "a", Fingerprint: "f"}
	lockedID := w.submit(locked)
	bystanders := []string{w.submit(store.Request{Queue: "a"}), w.submit(store.Request{Queue: "b", AtMostOnce: true})}
	began, stopped, finish := make(chan struct{}, 8), make(chan string, 8), make(chan struct{})
	w.run(w.store, worker.Config{Queues: []string{"a", "b"}, Timing: steady}, func(ctx context.Context, spin *worker.Spin) error {
		began <- struct{}{}
		select {
		case <-ctx.Done():
			stopped <- spin.ID
			return ctx.Err()
		case <-finish:
			return nil
		}
	})
	for range 3 {
		receive(w, began)
	}
	end := w.holdOpen(locked)
	assert.Equal(t, lockedID, receive(w, stopped))
	renewed := w.get(bystanders[1]).ClaimedAt
	w.until("one more heartbeat", func() bool { return w.get(bystanders[1]).ClaimedAt.After(renewed) })
	close(finish)
	for _, id := range bystanders {
		assert.Empty(t, w.await(id, store.Completed).History)
	}
	end()
	w.await(lockedID, store.Completed)
}

func TestALockedSignalStallsNeitherItsQueueNorThePool(t *testing.T) {
	w := newWorld(t)
	locked := store.Request{Queue: "a", Fingerprint: "f"}
	lockedID := w.submit(locked)
	end := w.holdOpen(locked)
	w.run(w.open(store.Config{URI: testdb.URI(t), OpTimeout: 2 * patience}), worker.Config{Queues: []string{"a", "b"}, Concurrency: 1}, succeed)
	for _, queue := range []string{"a", "b", "a", "b"} {
		w.await(w.submit(store.Request{Queue: queue}), store.Completed)
	}
	assert.Equal(t, store.Pending, w.get(lockedID).Phase)
	end()
	assert.Equal(t, 1, w.await(lockedID, store.Completed).Attempt)
}

func TestAHandlersTransactionCommitsInAStormAndOutlastsTheWindow(t *testing.T) {
	w := newWorld(t)
	client := testdb.Client(t)
	require.NoError(t, client.Database(w.database).CreateCollection(t.Context(), "payments"))
	payments, req := client.Database(w.database).Collection("payments"), store.Request{Fingerprint: "f", Cooldown: time.Hour}
	id := w.submit(req)
	w.distribute(w.store)
	w.background(func(ctx context.Context) error {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			_, _ = w.store.Submit(ctx, req)
		}
		return nil
	})
	var tries atomic.Int64
	w.run(w.open(store.Config{Client: client}), worker.Config{Timing: brisk}, func(ctx context.Context, spin *worker.Spin) error {
		return spin.CompleteWith(ctx, func(ctx context.Context) error {
			tries.Add(1)
			if _, err := payments.InsertOne(ctx, bson.M{}); err != nil {
				return err
			}
			time.Sleep(brisk.ReclaimAfter + brisk.Heartbeat)
			return spin.SetOutput("paid")
		})
	})
	signal := w.await(id, store.Completed)
	assert.Empty(t, signal.History)
	assert.JSONEq(t, `"paid"`, string(signal.Output))
	assert.EqualValues(t, 1, tries.Load())
	paid, err := payments.CountDocuments(t.Context(), bson.M{})
	require.NoError(t, err)
	assert.EqualValues(t, 1, paid)
	w.until("the duplicates that waited are counted", func() bool { return w.get(id).Deduplication.OccurrenceCount > signal.Deduplication.OccurrenceCount })
}

func TestAPoolClaimsFewerSignalsRatherThanHoldMoreBytes(t *testing.T) {
	w := newWorld(t)
	const n, room = 12, 4
	payload := []byte(`"` + strings.Repeat("x", store.MaxPayloadBytes-2) + `"`)
	for i := range n {
		w.submit(store.Request{Queue: []string{"a", "b"}[i%2], Payload: payload})
	}
	began, finish := make(chan struct{}, n), make(chan struct{})
	cfg := worker.Config{Queues: []string{"a", "b"}, Concurrency: 100, MaxHeldBytes: room * store.MaxPayloadBytes, Timing: store.Timing{Heartbeat: 200 * time.Millisecond}}
	pool := w.run(w.store, cfg, func(_ context.Context, spin *worker.Spin) error {
		assert.True(t, bytes.Equal(payload, spin.Payload))
		began <- struct{}{}
		<-finish
		return nil
	})
	for range n / room {
		for range room {
			receive(w, began)
		}
		beats := pool.metric("heartbeats_total")
		w.until("time has passed", func() bool { return pool.metric("heartbeats_total") > beats+1 })
		assert.Empty(t, began)
		for range room {
			finish <- struct{}{}
		}
	}
	w.until("all are done", func() bool { return pool.metric("spins_total", "completed") == n })

	_, err := worker.New(w.store, worker.Config{MaxHeldBytes: 256}, worker.HandlerFunc(succeed))
	assert.ErrorContains(t, err, "MaxHeldBytes must be at least 2 MiB")
}

func TestAPastRunAtIsNotTimeWaited(t *testing.T) {
	w := newWorld(t)
	pool := w.run(w.store, worker.Config{}, succeed)
	w.await(w.submit(store.Request{RunAt: time.Now().Add(-24 * time.Hour)}), store.Completed)
	families, err := pool.registry.Gather()
	require.NoError(t, err)
	waited := map[string]float64{}
	for _, family := range families {
		waited[family.GetName()] = family.GetMetric()[0].GetHistogram().GetSampleSum()
	}
	require.Contains(t, waited, "spindle_wait_seconds")
	assert.Less(t, waited["spindle_wait_seconds"], time.Hour.Seconds())
}

func TestASpinGoesOnWhenTheDatabaseHasLostItsAcknowledgement(t *testing.T) {
	for name, tc := range map[string]struct {
		rest func(context.Context, *worker.Spin) error
		ends store.Phase
	}{
		"success":    {succeed, store.Completed},
		"failure":    {func(context.Context, *worker.Spin) error { return worker.Permanent(assert.AnError) }, store.Failed},
		"checkpoint": {func(ctx context.Context, spin *worker.Spin) error { return spin.SaveCheckpoint(ctx, 1) }, store.Completed},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			signals := testdb.Client(t).Database(w.database).Collection("signals")
			id := w.submit(store.Request{AtMostOnce: true})
			w.run(w.store, worker.Config{}, func(ctx context.Context, spin *worker.Spin) error {
				undone, err := signals.UpdateByID(ctx, id, bson.M{"$set": bson.M{"acknowledged": false, "attempt": 0, "timeout": nil}})
				if assert.NoError(t, err) {
					assert.EqualValues(t, 1, undone.ModifiedCount)
				}
				return tc.rest(ctx, spin)
			})
			signal := w.await(id, tc.ends)
			assert.Equal(t, 1, signal.Attempt)
			assert.EqualValues(t, 1, signal.Fence)
		})
	}
}
