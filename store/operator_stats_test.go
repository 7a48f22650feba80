package store_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store"
)

func TestStats(t *testing.T) {
	t.Parallel()
	r, ctx := open(t), t.Context()
	empty := r.stats()
	assert.EqualExportedValues(t, store.Stats{Queues: []store.QueueStats{}, Workers: []store.WorkerStats{}, Unswept: true, Standards: empty.Standards, At: empty.At}, empty)
	idle := store.WorkerInfo{ID: "idle", Host: "h", Queues: []string{queue}, Slots: 8}
	_, swept, err := r.CheckIn(ctx, idle)
	require.NoError(t, err)
	assert.False(t, swept)

	r.complete(r.spinning(store.Request{}))
	r.failed(store.Request{})
	r.inReview(store.Request{})
	r.reclaim(r.spinning(store.Request{MaxAttempts: 1}))
	r.spinning(store.Request{Target: "t"})
	waiter := r.submit(store.Request{Target: "t"}).ID
	require.Empty(t, r.claim(store.ClaimRequest{}))
	r.set(bson.M{"createdAt": ago(time.Hour), "runAt": ago(time.Hour)}, waiter)
	old := r.submit(store.Request{Queue: "mixed", Priority: -100}).ID
	r.submit(store.Request{Queue: "mixed", Priority: 5})
	r.set(bson.M{"createdAt": ago(2 * time.Hour), "runAt": ago(2 * time.Hour)}, old)
	r.submit(store.Request{Queue: "later", Delay: time.Hour})
	require.NoError(t, second(r.Pause(ctx, "stopped")))

	stats := r.stats()
	require.Equal(t, []string{queue, "later", "mixed", "stopped"}, pluck(stats.Queues, func(q store.QueueStats) string { return q.Name }))
	for i, want := range []time.Duration{time.Hour, 0, 2 * time.Hour, 0} {
		assert.InDelta(t, want.Seconds(), time.Duration(stats.Queues[i].OldestPending).Seconds(), patience.Seconds())
		assert.Equal(t, i == 3, stats.Queues[i].Paused)
	}
	assert.Equal(t, store.QueueStats{
		Name: queue, Rate: store.Rate{Ended: 4, Reclaimed: 1}, ReclaimRatio: 0.25, Alerting: true, AwaitingReview: 1, OldestPending: stats.Queues[0].OldestPending,
		Phases: map[store.Phase]int64{
			store.Pending: 1, store.Processing: 1, store.Blocked: 0, store.Waiting: 0,
			store.Completed: 1, store.Failed: 1, store.Timeout: 2, store.Cancelled: 0,
		},
	}, stats.Queues[0])
	assert.NotNil(t, stats.LastSweepAt)
	require.Len(t, stats.Workers, 2)
	assert.Equal(t, store.WorkerStats{
		WorkerInfo: store.WorkerInfo{ID: "w"}, Pulse: store.PulseAlive, ClaimsHeld: 1, RecentReclaims: 1, LastHeartbeat: stats.Workers[0].LastHeartbeat,
	}, stats.Workers[0])
	assert.Equal(t, idle, stats.Workers[1].WorkerInfo)

	_, swept, err = r.CheckIn(ctx, idle)
	require.NoError(t, err)
	assert.True(t, swept)
	require.NoError(t, r.CheckOut(ctx, idle.ID))
	assert.Len(t, r.stats().Workers, 1)
}

func TestRatesAreSharedThroughTheDatabase(t *testing.T) {
	t.Parallel()
	r := open(t)
	worker, link := r.unretried(byURI)
	lost := link.DropReply(func(command []byte) bool {
		name, collection := nameOf(command)
		return isWrite(name) && collection == schema.Counters
	})
	worker.submitN(19, plain)
	worker.complete(worker.claimAll(store.ClaimRequest{Max: 19, Acknowledge: true})...)
	requireLost(t, lost) // so the counts are sent unasked, and then sent again
	require.NoError(t, worker.Close(t.Context()))
	r.reclaim(r.claimed(store.Request{}))

	rates, err := r.Rates(t.Context())
	require.NoError(t, err)
	assert.Equal(t, store.Rates{ByQueue: map[string]store.Rate{queue: {Ended: 20, Reclaimed: 1}}, ByWorker: map[string]int64{"w": 1}}, rates)
	assert.False(t, rates.ByQueue[queue].Ratio() > 0.05, "1 in 20 is not above 5%%")
	assert.Zero(t, store.Rate{}.Ratio())

	for name, want := range map[string]int64{"": 20, queue: 20, "other": 0} {
		steps, err := r.Activity(t.Context(), name, time.Minute, 5)
		require.NoError(t, err)
		require.Len(t, steps, 5)
		assert.Equal(t, want, steps[3].Ended+steps[4].Ended)
	}
	forgetful := r.another(func(c *store.Config) { c.RateWindow = time.Millisecond })
	r.until("the counts leave the window", func() bool {
		rates, err := forgetful.Rates(t.Context())
		return err == nil && len(rates.ByQueue) == 0
	})
}
