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

func (r *rig) checkIn(id string, quietFor time.Duration, queues ...string) {
	r.t.Helper()
	_, _, err := r.CheckIn(r.t.Context(), store.WorkerInfo{ID: id, Queues: queues})
	require.NoError(r.t, err)
	require.NoError(r.t, second(r.db.Collection(schema.Workers).UpdateByID(r.t.Context(), id, []bson.M{{"$set": bson.M{"lastHeartbeat": ago(quietFor)}}})))
}

func pulses(stats store.Stats) map[string]store.Pulse {
	all := map[string]store.Pulse{}
	for _, w := range stats.Workers {
		all[w.ID] = w.Pulse
	}
	return all
}

func TestHealthIsJudgedByTheDistributorsSettings(t *testing.T) {
	t.Parallel()
	r := open(t)
	r.complete(r.spinning(store.Request{}))
	r.reclaim(r.spinning(store.Request{MaxAttempts: 1}))
	r.checkIn("slow", 10*time.Minute)
	lenient := store.Standards{SweepWithin: store.Duration(time.Hour), ReclaimAlert: 0.5, Heartbeat: store.Duration(time.Minute), ReclaimAfter: store.Duration(time.Hour)}
	judged := func(stats store.Stats) []any {
		return []any{stats.Unswept, stats.Queues[0].Alerting, pulses(stats)["slow"]}
	}
	ageSweep := func(by time.Duration) {
		require.NoError(t, second(r.db.Collection(schema.Meta).UpdateByID(t.Context(), schema.MetaSweep, []bson.M{{"$set": bson.M{"at": ago(by)}}})))
	}

	ageSweep(41 * time.Second)
	assert.Equal(t, []any{true, true, store.PulseSilent}, judged(r.stats()), "by the defaults")
	assert.Equal(t, []any{false, false, store.PulseLate}, judged(r.stats().JudgedBy(lenient)), "by the reader's own")

	sweeper := r.another(func(c *store.Config) { c.RateWindow = time.Hour }).NewSweeper()
	probe, err := sweeper.Probe(t.Context())
	require.NoError(t, err)
	require.NoError(t, second(sweeper.Sweep(t.Context(), store.SweepRequest{ReclaimAfter: time.Hour, At: probe.At, Standards: lenient})))
	ageSweep(41 * time.Second)
	stats := r.stats().JudgedBy(store.Standards{ReclaimAlert: 0.01})
	assert.Equal(t, []any{false, false, store.PulseLate}, judged(stats), "by the distributor's")
	assert.Equal(t, store.Duration(time.Hour), stats.Standards.RateWindow)
}

func TestAQueueWithNoWorkerIsMarked(t *testing.T) {
	t.Parallel()
	r := open(t)
	r.spinning(store.Request{Queue: "claimed"})
	for _, name := range []string{"claimed", "dead", "none", "paused", "served", "stopped"} {
		r.set(bson.M{"createdAt": ago(time.Minute), "runAt": ago(time.Minute)}, r.submit(store.Request{Queue: name}).ID)
		if name != "none" && name != "claimed" && name != "paused" {
			r.checkIn(name, map[string]time.Duration{"dead": 5 * time.Minute}[name], name)
		}
	}
	r.submit(store.Request{Queue: "later", Delay: time.Hour})
	require.NoError(t, r.CheckOut(t.Context(), "stopped"))
	require.NoError(t, second(r.Pause(t.Context(), "paused")))

	var unserved []string
	for _, q := range r.stats().Queues {
		if q.Unserved {
			unserved = append(unserved, q.Name)
		}
	}
	assert.Equal(t, []string{"dead", "none", "stopped"}, unserved)
}

func TestAWorkerThatStoppedIsNotCalledDead(t *testing.T) {
	t.Parallel()
	r := open(t)
	r.reclaim(r.spinning(store.Request{MaxAttempts: 1}))
	for _, id := range []string{"w", "blameless"} {
		r.checkIn(id, 0, queue)
		require.NoError(t, r.CheckOut(t.Context(), id))
	}
	assert.Equal(t, map[string]store.Pulse{"w": store.PulseStopped}, pulses(r.stats()))
	r.checkIn("w", 0, queue)
	assert.Equal(t, map[string]store.Pulse{"w": store.PulseAlive}, pulses(r.stats()))
}

func TestTheLatestReclaimComesFirstHoweverOldItsSignal(t *testing.T) {
	t.Parallel()
	r, since := open(t), time.Now().Add(-time.Minute)
	old, young := r.spinning(store.Request{MaxAttempts: 1}), r.spinning(store.Request{Queue: "other", MaxAttempts: 1})
	r.reclaim(young)
	r.set(bson.M{"reclaimedAt": ago(time.Second)}, young.Signal.ID)
	r.reclaim(old)
	latest := func(scope store.Scope, since time.Time) []string {
		signals, err := r.LatestReclaimed(t.Context(), scope, since, 1)
		require.NoError(t, err)
		return pluck(signals, func(s store.Signal) string { return s.ID })
	}
	assert.Equal(t, []string{old.Signal.ID}, latest(nil, since))
	assert.Equal(t, []string{young.Signal.ID}, latest(store.Scope{"other"}, since))
	assert.Empty(t, latest(nil, time.Now().Add(time.Minute)))
}
