package store_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
)

func TestASignalThatKillsItsWorkerTakesNoOtherToTimeout(t *testing.T) {
	t.Parallel()
	for name, attempts := range map[string]struct{ killer, others int }{
		"by default": {5, 5}, "with two attempts": {2, 2}, "with more attempts than the others": {5, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := open(t).patient()
			ids := r.submitN(8, func(i int) store.Request {
				if i == 3 {
					return store.Request{MaxAttempts: attempts.killer}
				}
				return store.Request{MaxAttempts: attempts.others}
			})
			for claims := r.claimAll(store.ClaimRequest{Max: 8}); len(claims) > 0; claims = r.claimAll(store.ClaimRequest{Max: 8}) {
				for _, c := range claims {
					r.ack(c)
				}
				if slices.Contains(idsOf(claims), ids[3]) {
					r.abandon(claims...)
					r.sweep()
				} else {
					r.complete(claims...)
				}
			}
			assert.Equal(t, ids[3:4], r.listIDs(store.Filter{Phases: []store.Phase{store.Timeout}}))
			assert.Len(t, r.listIDs(store.Filter{Phases: []store.Phase{store.Completed}}), 7)
		})
	}
}

// suspect reclaims n signals of a queue as many times as asked.
func (r *rig) suspect(queue string, n, reclaims int) {
	r.t.Helper()
	r.submitN(n, func(int) store.Request { return store.Request{Queue: queue} })
	for range reclaims {
		claims := r.claimAll(store.ClaimRequest{Queue: queue, Worker: "dead", Max: n, Acknowledge: true})
		require.Len(r.t, claims, n)
		r.abandon(claims...)
		r.sweep()
	}
}

func TestSuspectsAreKeptApartAcrossQueuesAndHoldUpNothingElse(t *testing.T) {
	t.Parallel()
	r := open(t).patient()
	r.suspect(queue, 20, 2)
	r.suspect("other", 20, 2)
	fresh := r.submitN(20, plain)

	won := slices.Concat(together(4, func(i int) []*store.Claim {
		claims, err := r.Claim(t.Context(), store.ClaimRequest{Queue: []string{queue, "other"}[i%2], Worker: "w", Max: 4, Acknowledge: true})
		assert.NoError(t, err)
		return claims
	})...)
	won = append(won, r.claimAll(store.ClaimRequest{Max: 4})...)
	suspects := slices.DeleteFunc(slices.Clone(won), func(c *store.Claim) bool { return c.Signal.Suspicion == "" })
	require.Len(t, suspects, 1)
	assert.Equal(t, store.SuspicionHigh, suspects[0].Signal.Suspicion)
	assert.Subset(t, idsOf(won), fresh)

	assert.Empty(t, r.another().claim(store.ClaimRequest{Max: 4}), "through any process")
	assert.Len(t, r.claimAll(store.ClaimRequest{Worker: "another", Max: 4}), 1)
	r.fail(suspects[0], store.Failure{RetryAfter: patience})
	assert.Empty(t, r.get(suspects[0].Signal.ID).Suspicion, "its worker has outlived it")
	assert.Len(t, r.claimAll(store.ClaimRequest{Max: 4}), 1)
}
