package store_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/store"
)

func (r *rig) passStartBy(ids ...string) { r.set(bson.M{"startBy": ago(time.Second)}, ids...) }

func (r *rig) requireExpired(id string) {
	r.t.Helper()
	signal := r.get(id)
	require.Equal(r.t, store.Cancelled, signal.Phase)
	require.Equal(r.t, store.CancelExpired, signal.CancelReason)
	require.Zero(r.t, signal.Attempt)
}

func TestWhoeverMeetsAnOverdueSignalCancelsIt(t *testing.T) {
	t.Parallel()
	soon := store.Request{Fingerprint: "f", StartWithin: time.Hour}
	for name, meet := range map[string]func(*rig) string{
		"a claim": func(r *rig) string {
			ids := r.submitN(300, func(int) store.Request { return store.Request{StartWithin: time.Hour, Priority: 1} })
			r.passStartBy(ids...)
			r.claimed(store.Request{})
			return ids[299]
		},
		"an acknowledgement": func(r *rig) string {
			r.submit(soon)
			c := r.claim(store.ClaimRequest{Acknowledge: true})[0]
			require.False(r.t, c.Signal.Acknowledged)
			r.passStartBy(c.Signal.ID)
			for range 2 {
				require.ErrorIs(r.t, second(r.Acknowledge(r.t.Context(), c, time.Minute)), store.ErrCancelled)
			}
			return c.Signal.ID
		},
		"a duplicate": func(r *rig) string {
			id := r.claimed(soon).Signal.ID
			r.passStartBy(id)
			assert.False(r.t, r.submit(soon).Duplicate)
			return id
		},
		"a sweep, while it is delayed": func(r *rig) string {
			id := r.submit(store.Request{Delay: time.Hour, StartBy: time.Now().Add(-time.Hour)}).ID
			r.sweep()
			return id
		},
		"a sweep, while it is Waiting": func(r *rig) string {
			r.spinning(again(1))
			id := r.submit(soon).ID
			r.passStartBy(id)
			r.sweep()
			return id
		},
		"a claim, after its handler could not start": func(r *rig) string {
			c := r.spinning(soon)
			r.passStartBy(c.Signal.ID)
			require.NoError(r.t, second(r.ReleaseUnstarted(r.t.Context(), c, "")))
			r.nothingToClaim()
			return c.Signal.ID
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := open(t)
			r.requireExpired(meet(r))
		})
	}
}

func TestASignalThatHasBegunNeverExpires(t *testing.T) {
	t.Parallel()
	r := open(t)
	c := r.spinning(store.Request{StartWithin: time.Hour})
	r.passStartBy(c.Signal.ID)
	r.ack(c)
	r.release(c)
	r.sweep()
	r.complete(r.ack(r.next()))
}

func TestStartWithinCountsFromRunAtAndARetryClearsIt(t *testing.T) {
	t.Parallel()
	r := open(t)
	signal := r.get(r.submit(store.Request{Delay: time.Hour, StartWithin: time.Minute}).ID)
	assert.Equal(t, signal.RunAt.Add(time.Minute), signal.StartBy)
	r.passStartBy(signal.ID)
	r.sweep()
	signal = r.retry(signal.ID)
	assert.Zero(t, signal.StartBy)
	assert.Empty(t, signal.CancelReason)
	require.NoError(t, r.actOn(store.ActionRunNow, signal.ID))
	r.complete(r.ack(r.next()))
}

func TestAnExpiredSignalPassesItsTargetOn(t *testing.T) {
	t.Parallel()
	r := open(t)
	ids := r.submitN(3, func(i int) store.Request { return store.Request{Target: "t", Priority: -i, StartWithin: time.Hour} })
	c := r.ack(r.claim(store.ClaimRequest{Max: 3})[0])
	r.passStartBy(ids[1])
	r.complete(c)
	assert.Equal(t, ids[2], r.next().Signal.ID)
}
