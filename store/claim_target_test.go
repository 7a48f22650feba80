package store_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/store"
)

func TestATargetNeverSpinsTwiceAtOnce(t *testing.T) {
	onEveryPath(t, func(t *testing.T, r *rig, req store.ClaimRequest) {
		ids := r.submitN(4*req.Max, func(i int) store.Request { return store.Request{Target: fmt.Sprint(i % req.Max)} })
		// No sweep runs, so a missed wake-up would keep the queue from draining.
		r.drain(req, len(ids), func(claims []*store.Claim) {
			targets := pluck(claims, func(c *store.Claim) string { return c.Signal.Target })
			spinning, err := r.signals().CountDocuments(t.Context(), bson.M{"phase": store.Processing, "target": bson.M{"$in": targets}})
			assert.NoError(t, err)
			assert.EqualValues(t, len(claims), spinning)
			assert.Len(t, slices.Compact(slices.Sorted(slices.Values(targets))), len(claims))
		})
	})
}

func TestABusyTargetDoesNotStarveOthers(t *testing.T) {
	onEveryPath(t, func(t *testing.T, r *rig, req store.ClaimRequest) {
		busy := r.submitN(2000, func(int) store.Request { return store.Request{Target: "busy", Priority: 1} })
		others := r.submitN(100, func(i int) store.Request { return store.Request{Target: fmt.Sprint(i)} })
		claims := r.claimAll(req)
		require.ElementsMatch(t, append(others, busy[0]), idsOf(claims))
		assert.Equal(t, len(busy)-1, r.count(bson.M{"phase": store.Pending, "attempt": 0, "fence": 0}), "waiting costs nothing")

		r.reclaim(claims[0])
		assert.Equal(t, busy[:1], idsOf(r.claimAll(req)), "it resumes after its holder dies")
	})
}

func TestATargetPassesToItsWaitersInOrder(t *testing.T) {
	onEveryPath(t, func(t *testing.T, r *rig, req store.ClaimRequest) {
		// As many lines as fill a claim; in each, the last submitted is first.
		const length = 5
		ids := r.submitN(length*req.Max, func(i int) store.Request {
			return store.Request{Target: fmt.Sprint(i % req.Max), Priority: i / req.Max}
		})
		ends := []func(*store.Claim){
			func(c *store.Claim) { r.complete(c) },
			func(c *store.Claim) { r.fail(c, forGood) },
			func(c *store.Claim) { r.fail(c, store.Failure{RetryAfter: time.Hour}) },
			func(c *store.Claim) { r.cancel(c.Signal.ID); r.release(c) },
			func(c *store.Claim) { r.complete(c) },
		}
		for turn, end := range ends {
			claims := r.claimAll(req)
			require.ElementsMatch(t, ids[(length-1-turn)*req.Max:][:req.Max], idsOf(claims), "turn %d", turn)
			for _, c := range claims {
				end(c)
			}
		}
	})
}

func TestATargetTakenInMidClaimSparesTheRest(t *testing.T) {
	onEveryPath(t, func(t *testing.T, r *rig, req store.ClaimRequest) {
		ids := r.submitN(req.Max, func(i int) store.Request { return store.Request{Target: fmt.Sprint(i)} })
		late, tap := r.tapped()
		var rival *store.Claim
		tap.beforeWrite(func() {
			_, err := r.Submit(t.Context(), store.Request{Target: "1", Priority: 1})
			assert.NoError(t, err)
			claims, err := r.Claim(t.Context(), store.ClaimRequest{Queue: queue, Worker: "rival", Acknowledge: true})
			if assert.NoError(t, err) && assert.Len(t, claims, 1) {
				rival = claims[0]
			}
		})
		assert.ElementsMatch(t, slices.Concat(ids[:1], ids[2:]), idsOf(late.claimAll(req)))
		require.NotNil(t, rival)
		r.complete(rival)
		assert.Equal(t, ids[1:2], idsOf(late.claimAll(req)))
	})
}

func TestAWaiterIsNeverForgotten(t *testing.T) {
	t.Parallel()
	r := open(t)
	ids := r.submitN(4, func(i int) store.Request { return store.Request{Target: "t", Priority: -i} })
	holder := r.ack(r.next())
	assert.Empty(t, r.claim(store.ClaimRequest{}))
	r.claimed(store.Request{Queue: "other", Target: "t"}) // a target belongs to its queue

	r.complete(holder)
	r.cancel(ids[1])
	assert.Equal(t, ids[2], r.next().Signal.ID, "a cancelled waiter passes its turn on")
	assert.Empty(t, r.claim(store.ClaimRequest{}))

	// As if the holder had died between storing its result and waking the next.
	r.set(bson.M{"phase": store.Completed}, ids[2])
	r.sweep()
	assert.Equal(t, ids[3], r.next().Signal.ID)
}
