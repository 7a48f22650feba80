package store_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/store"
)

func TestRetryAndCancelByPhase(t *testing.T) {
	t.Parallel()
	r := open(t)
	const refused = store.Phase("")
	for name, tc := range map[string]struct {
		arrange            func(*rig, store.Request) string
		retried, cancelled store.Phase
	}{
		"pending":    {func(r *rig, q store.Request) string { return r.submit(q).ID }, refused, store.Cancelled},
		"processing": {func(r *rig, q store.Request) string { return r.spinning(q).Signal.ID }, refused, store.Processing},
		"completed":  {func(r *rig, q store.Request) string { return r.complete(r.spinning(q)) }, refused, refused},
		"failed":     {func(r *rig, q store.Request) string { return r.failed(q).ID }, store.Pending, refused},
		"cancelled":  {func(r *rig, q store.Request) string { return r.cancel(r.submit(q).ID).ID }, store.Pending, refused},
		"blocked":    {func(r *rig, q store.Request) string { return r.blocked(q).ID }, store.Pending, store.Cancelled},
		"review":     {func(r *rig, q store.Request) string { return r.inReview(q).ID }, store.Pending, store.Cancelled},
	} {
		r.run(name, func(t *testing.T, r *rig) {
			check := func(queue string, act func(context.Context, string) (store.Signal, error), want store.Phase) {
				req := store.Request{Queue: queue, Fingerprint: "f"}
				id := tc.arrange(r, req)
				before := r.get(id)
				got, err := act(t.Context(), id)
				if want == refused {
					require.ErrorIs(t, err, store.ErrWrongPhase)
					assert.Equal(t, before, r.get(id))
					return
				}
				require.NoError(t, err)
				assert.Equal(t, want, got.Phase)
				assert.False(t, got.RequiresManualReview)
				assert.Zero(t, got.BlockedUntil)
				assert.Equal(t, want != store.Cancelled, r.submit(req).Duplicate)
				if want == store.Pending {
					again := r.claim(store.ClaimRequest{Queue: queue})
					require.Equal(t, []string{id}, idsOf(again))
					assert.Zero(t, again[0].Signal.Attempt)
					assert.Greater(t, again[0].Signal.Fence, before.Fence)
				}
			}
			check(name+".retry", r.Retry, tc.retried)
			check(name+".cancel", r.Cancel, tc.cancelled)
		})
	}
	assert.ErrorIs(t, second(r.Retry(t.Context(), "none")), store.ErrNotFound)
	assert.ErrorIs(t, second(r.Cancel(t.Context(), "none")), store.ErrNotFound)
}

func TestRetryWaitsForATwin(t *testing.T) {
	t.Parallel()
	r, req := open(t), store.Request{Fingerprint: "f", Cooldown: time.Minute}
	id, twin := r.failed(req).ID, r.spinning(req)
	require.ErrorIs(t, second(r.Retry(t.Context(), id)), store.ErrActiveTwin)
	r.complete(twin)
	require.ErrorIs(t, second(r.Retry(t.Context(), id)), store.ErrActiveTwin)
	r.set(bson.M{"finishedAt": ago(time.Hour)}, twin.Signal.ID)
	assert.Equal(t, store.Pending, r.retry(id).Phase)
}

// bulk checks that a dry run changes nothing and foretells the real one.
func (r *rig) bulk(act func(context.Context, store.Filter, bool) (store.Summary, error), filter store.Filter) store.Summary {
	r.t.Helper()
	before := r.list(store.Filter{}, 1000)
	foretold, err := act(r.t.Context(), filter, true)
	require.NoError(r.t, err)
	require.Equal(r.t, before, r.list(store.Filter{}, 1000))
	summary, err := act(r.t.Context(), filter, false)
	require.NoError(r.t, err)
	require.Equal(r.t, foretold, summary)
	return summary
}

func TestBulkRetry(t *testing.T) {
	t.Parallel()
	r := open(t)
	r.failed(fingerprinted(1))
	newer, alone := r.failed(fingerprinted(1)).ID, r.failed(store.Request{}).ID
	r.failed(fingerprinted(2))
	r.spinning(fingerprinted(2))
	reviews := []string{r.inReview(store.Request{}).ID, r.inReview(store.Request{}).ID}

	summary := r.bulk(r.RetryAll, store.Filter{})
	assert.Equal(t, 2, summary.Changed)
	assert.Equal(t, 5, summary.Skipped)
	assert.Contains(t, summary.Reasons, store.SkipReason{Reason: store.ErrActiveTwin.Error(), Count: 2})
	assert.Equal(t, []string{alone, newer}, r.listIDs(store.Filter{Phases: []store.Phase{store.Pending}}))

	assert.Equal(t, store.Summary{Changed: 1, Skipped: 1, Reasons: []store.SkipReason{{Reason: store.ErrNotFound.Error(), Count: 1}}},
		r.bulk(r.RetryAll, store.Filter{IDs: []string{reviews[0], reviews[0], "none"}}))
	assert.Equal(t, 1, r.bulk(r.RetryAll, store.Filter{Review: true}).Changed)
	assert.Equal(t, store.Pending, r.get(reviews[1]).Phase)
}

func TestBulkCancel(t *testing.T) {
	t.Parallel()
	r := open(t)
	r.inReview(store.Request{})
	r.submit(store.Request{Queue: "other"})
	r.submitN(1010, plain)
	summary, err := r.CancelAll(t.Context(), store.Filter{Queue: queue}, true)
	require.NoError(t, err)
	assert.Equal(t, 1010, summary.Changed)
	assert.Zero(t, r.count(bson.M{"phase": store.Cancelled}))
	done, err := r.CancelAll(t.Context(), store.Filter{Queue: queue}, false)
	require.NoError(t, err)
	assert.Equal(t, summary, done)
	assert.Equal(t, 1, done.Skipped)
	assert.Equal(t, 1010, r.count(bson.M{"phase": store.Cancelled}))
}

func TestACancelThatLosesARaceWithAClaim(t *testing.T) {
	t.Parallel()
	r := open(t)
	operator, tap := r.tapped()
	id := r.submit(store.Request{}).ID
	tap.beforeWrite(func() { r.next() })
	signal := operator.cancel(id)
	assert.Equal(t, store.Processing, signal.Phase)
	assert.True(t, signal.CancelRequested)

	id = r.submit(store.Request{}).ID
	tap.beforeWrite(func() { r.next() })
	summary, err := operator.CancelAll(t.Context(), store.Filter{Phases: []store.Phase{store.Pending}}, false)
	require.NoError(t, err)
	assert.Equal(t, 1, summary.Skipped)
	assert.False(t, r.get(id).CancelRequested, "only Pending signals were asked for")
}
