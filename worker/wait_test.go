package worker_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
)

func TestIdleQueuesAreNotClaimedFrom(t *testing.T) {
	w := newWorld(t)
	queues := []string{"busy"}
	for i := range 300 {
		queues = append(queues, fmt.Sprint("idle-", i))
	}
	var idleReads atomic.Int64
	client, err := mongo.Connect(options.Client().ApplyURI(testdb.URI(t)).SetMonitor(&event.CommandMonitor{
		Started: func(_ context.Context, e *event.CommandStartedEvent) {
			if queue, ok := e.Command.Lookup("filter", "queue").StringValueOK(); ok && queue != "busy" {
				idleReads.Add(1)
			}
		},
	}))
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Disconnect(context.Background()) })

	cfg := worker.Config{Queues: queues, PollEvery: 50 * time.Millisecond, Kinds: map[string]worker.KindLimits{"scarce": {Slots: 1}}}
	pool, err := worker.New(w.open(store.Config{Client: client}), cfg, worker.HandlerFunc(func(context.Context, *worker.Spin) error { return nil }))
	require.NoError(t, err)
	w.background(pool.Run)
	w.until("each queue has been tried", func() bool { return idleReads.Load() >= 300 })

	// Each of these takes several polls to fall due, and then makes room for its kind.
	for range 5 {
		w.await(w.submit(store.Request{Queue: "busy", Kind: "scarce", Delay: 200 * time.Millisecond}), store.Completed)
	}
	require.Less(t, idleReads.Load(), int64(3*300))
}
