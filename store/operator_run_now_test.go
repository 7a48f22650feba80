package store_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
)

func later(int) store.Request { return store.Request{Delay: 6 * time.Hour} }

func TestRunNowLiftsOnlyTheWaitForATime(t *testing.T) {
	t.Parallel()
	r := open(t)
	backingOff := r.spinning(store.Request{})
	r.fail(backingOff, store.Failure{RetryAfter: time.Hour})
	r.spinning(store.Request{Target: "t"})
	want := append(r.submitN(20, later), backingOff.Signal.ID)
	r.submit(store.Request{Target: "t", Delay: time.Hour})
	gated := r.submit(store.Request{NeedsApproval: true, Delay: time.Hour}).ID
	due := r.submit(store.Request{Queue: "other"})
	assert.False(t, r.get(due.ID).Allows(store.ActionRunNow))
	assert.True(t, r.get(gated).Allows(store.ActionRunNow))

	report := r.act(store.Decision{Action: store.ActionRunNow, All: true})
	assert.Equal(t, []int{23, 2, 0}, counts(report))
	assert.ElementsMatch(t, want, idsOf(r.claimAll(store.ClaimRequest{Max: 50})))
	require.NoError(t, r.actOn(store.ActionApprove, gated))
	assert.Equal(t, gated, r.next().Signal.ID)
}

func TestARetryKeepsTheTimeThatASignalWasSentFor(t *testing.T) {
	t.Parallel()
	for _, n := range []int{1, 20} {
		r := open(t)
		backingOff := r.spinning(store.Request{})
		r.fail(backingOff, store.Failure{RetryAfter: time.Hour})
		r.cancel(backingOff.Signal.ID)
		id := r.cancelled(n, later)[0]
		before := r.get(id).RunAt

		assert.Equal(t, n+1, r.act(retryCancelled).Changed)
		assert.Equal(t, before, r.get(id).RunAt)
		assert.Equal(t, []string{backingOff.Signal.ID}, idsOf(r.claimAll(store.ClaimRequest{Max: 50})))
	}
}
