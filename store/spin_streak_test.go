package store_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/store"
)

var flaky = store.Request{Fingerprint: "f", MaxAttempts: 1}

func TestTheThirdFailureInARowBlocks(t *testing.T) {
	t.Parallel()
	r := open(t)
	assert.Equal(t, store.Failed, r.failed(flaky).Phase)
	assert.Equal(t, store.Timeout, r.reclaim(r.spinning(flaky)).Phase)
	_, err := r.signals().DeleteMany(t.Context(), bson.M{}) // as retention would
	require.NoError(t, err)
	blocked := r.reclaim(r.spinning(flaky))
	require.Equal(t, store.Blocked, blocked.Phase)
	assert.Equal(t, time.Hour, blocked.BlockedUntil.Sub(blocked.History[0].At))
	assert.NotEmpty(t, blocked.BlockReason)

	r.sweep()
	assert.Equal(t, blocked.ID, r.submit(flaky).ID)
	assert.Empty(t, r.claim(store.ClaimRequest{}))
	assert.Equal(t, store.Failed, r.failed(store.Request{Fingerprint: "f", Target: "another"}).Phase)
	for range 3 {
		assert.Equal(t, store.Failed, r.failed(store.Request{}).Phase, "only a fingerprint can be blocked")
	}
}

func TestABlockEnds(t *testing.T) {
	t.Parallel()
	r := open(t)
	for _, swept := range []bool{true, false} {
		req := store.Request{Queue: fmt.Sprint(swept), Fingerprint: "f"}
		id := r.blocked(req).ID
		r.set(bson.M{"blockedUntil": ago(time.Second)}, id)
		if swept {
			r.sweep()
			assert.Equal(t, store.Failed, r.get(id).Phase)
		}
		assert.False(t, r.submit(req).Duplicate)
		assert.Equal(t, store.Failed, r.get(id).Phase)
		assert.EqualValues(t, 1, r.get(id).Deduplication.OccurrenceCount)
		assert.Contains(t, r.stored(id), "expireAt")
	}
}

func TestASuccessResetsTheCount(t *testing.T) {
	t.Parallel()
	r := open(t)
	r.failed(flaky)
	r.failed(flaky)
	r.complete(r.spinning(flaky))
	assert.Equal(t, store.Failed, r.failed(flaky).Phase)

	// Also when a former owner's completion arrives together with it, in either order.
	for i := range 6 {
		former := r.spinning(store.Request{Fingerprint: "f"})
		r.release(former)
		pair := []*store.Claim{r.ack(r.next()), former}
		errs := together(2, func(j int) error { return r.Complete(t.Context(), pair[(i+j)%2]) })
		require.NoError(t, errs[i%2])
		require.ErrorIs(t, errs[1-i%2], store.ErrClaimLost)
		require.Equal(t, store.Failed, r.failed(flaky).Phase)
		require.Equal(t, store.Failed, r.failed(flaky).Phase)
	}
	assert.Equal(t, store.Blocked, r.failed(flaky).Phase)
}

func TestWhatIsNoStrike(t *testing.T) {
	t.Parallel()
	r := open(t)
	for range 3 {
		r.cancel(r.inReview(flaky).ID) // released
	}
	id := r.failed(flaky).ID
	for range 3 {
		r.retry(id)
		assert.Equal(t, store.Failed, r.fail(r.ack(r.next()), forGood), "one signal is one strike")
	}
	assert.Equal(t, store.Failed, r.failed(flaky).Phase)

	third := r.reclaim(r.spinning(store.Request{Fingerprint: "f", AtMostOnce: true}))
	assert.Equal(t, store.Timeout, third.Phase, "review takes precedence")
	assert.True(t, third.RequiresManualReview)
}
