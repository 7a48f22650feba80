package store_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/testdb/proxy"
	"github.com/signal-spindle/spindle/store"
)

func TestReclaimRuleAtItsEdges(t *testing.T) {
	t.Parallel()
	r := open(t)
	timeouts := []struct {
		name     string
		value    any
		protects bool
	}{
		{"null", nil, false},
		{"missing", "$$REMOVE", false},
		{"past", ago(time.Second), false},
		{"future", ago(-time.Minute), true},
	}
	for _, age := range []time.Duration{window - time.Second, window + time.Second} {
		for _, timeout := range timeouts {
			for _, acknowledged := range []bool{false, true} {
				r.run(fmt.Sprintf("%v old, timeout %s, acknowledged %v", age, timeout.name, acknowledged), func(t *testing.T, r *rig) {
					var c *store.Claim
					var reclaims []store.Reclaim
					r.until("the edge is tried within its one second", func() bool {
						if c = r.claimed(store.Request{}); acknowledged {
							r.ack(c)
						}
						began := time.Now()
						r.set(bson.M{"claimedAt": ago(age), "timeout": timeout.value}, c.Signal.ID)
						reclaims = r.sweep()
						inTime := time.Since(began) < time.Second
						_, err := r.signals().DeleteMany(t.Context(), bson.M{})
						require.NoError(t, err)
						return inTime
					})
					if age < window || timeout.protects {
						assert.Empty(t, reclaims)
					} else {
						assert.Equal(t, []store.Reclaim{{SignalID: c.Signal.ID, Queue: queue, Worker: "w", Phase: store.Pending}}, reclaims)
					}
				})
			}
		}
	}
}

func TestReclaimHonoursTheLongerWindow(t *testing.T) {
	t.Parallel()
	r := open(t)
	for _, tc := range []struct {
		name                     string
		worker, distributor, age time.Duration
		reclaimed                bool
	}{
		{"inside the worker's default", 0, time.Second, 2 * time.Minute, false},
		{"past the worker's default", 0, time.Second, window + time.Second, true},
		{"inside the worker's", 10 * time.Minute, window, 9 * time.Minute, false},
		{"past the worker's", 10 * time.Minute, window, 11 * time.Minute, true},
		{"inside the distributor's", 90 * time.Second, time.Hour, 59 * time.Minute, false},
	} {
		r.run(tc.name, func(t *testing.T, r *rig) {
			id := r.submit(store.Request{}).ID
			r.claim(store.ClaimRequest{Timing: store.Timing{ReclaimAfter: tc.worker}})
			r.set(bson.M{"claimedAt": ago(tc.age)}, id)
			reclaims, err := r.Sweep(t.Context(), tc.distributor)
			require.NoError(t, err)
			assert.Equal(t, tc.reclaimed, len(reclaims) == 1)
			_, err = r.signals().DeleteMany(t.Context(), bson.M{})
			require.NoError(t, err)
		})
	}
}

func TestWhatAReclaimedSignalBecomes(t *testing.T) {
	t.Parallel()
	r := open(t)
	for i, tc := range []struct {
		name                    string
		req                     store.Request
		acknowledged, cancelled bool
		phase                   store.Phase
		review                  bool
		attempt                 int
	}{
		{"at most once", store.Request{AtMostOnce: true}, true, false, store.Timeout, true, 1},
		{"at most once and asked to cancel", store.Request{AtMostOnce: true}, true, true, store.Timeout, true, 1},
		{"asked to cancel", store.Request{}, true, true, store.Cancelled, false, 1},
		{"asked to cancel before it began", store.Request{AtMostOnce: true}, false, true, store.Cancelled, false, 0},
		{"asked to cancel on its last attempt", store.Request{MaxAttempts: 1}, true, true, store.Cancelled, false, 1},
		{"never acknowledged", store.Request{MaxAttempts: 1, AtMostOnce: true}, false, false, store.Pending, false, 0},
		{"attempts left", store.Request{MaxAttempts: 2}, true, false, store.Pending, false, 1},
		{"out of attempts", store.Request{MaxAttempts: 1}, true, false, store.Timeout, false, 1},
	} {
		r.run(tc.name, func(t *testing.T, r *rig) {
			tc.req.Queue = fmt.Sprint(i)
			c := r.claimed(tc.req)
			if tc.acknowledged {
				r.ack(c)
			}
			if tc.cancelled {
				r.cancel(c.Signal.ID)
			}
			signal := r.reclaim(c)
			assert.Equal(t, tc.phase, signal.Phase)
			assert.Equal(t, tc.review, signal.RequiresManualReview)
			assert.Equal(t, tc.attempt, signal.Attempt)
			require.Len(t, signal.History, 1)
			assert.Equal(t, store.OutcomeReclaimed, signal.History[0].Outcome)
			assert.Equal(t, "w", signal.History[0].Worker)
			assert.Equal(t, tc.phase == store.Pending, len(r.claim(store.ClaimRequest{Queue: tc.req.Queue})) == 1)
		})
	}
}

func TestAWriteThatLandsFirstBeatsTheReclaim(t *testing.T) {
	t.Parallel()
	r := open(t)
	distributor, tap := r.tapped()
	for _, tc := range []struct {
		name  string
		write func(*store.Claim)
		phase store.Phase
	}{
		{"heartbeat", func(c *store.Claim) { r.heartbeat(c) }, store.Processing},
		{"acknowledgement", func(c *store.Claim) { r.ack(c) }, store.Processing},
		{"completion", func(c *store.Claim) { r.complete(c) }, store.Completed},
		{"failure", func(c *store.Claim) { r.fail(c, forGood) }, store.Failed},
	} {
		c := r.spinning(store.Request{})
		r.abandon(c)
		tap.beforeWrite(func() { tc.write(c) })
		assert.Empty(t, distributor.sweep(), tc.name)
		assert.Equal(t, tc.phase, r.get(c.Signal.ID).Phase, tc.name)
	}

	c := r.spinning(store.Request{})
	r.abandon(c)
	tap.beforeWrite(func() { r.cancel(c.Signal.ID) })
	distributor.sweep()
	distributor.sweep()
	assert.Equal(t, store.Cancelled, r.get(c.Signal.ID).Phase, "a cancel that lands first is honoured")
}

func TestOverlappingSweepsReclaimEachClaimOnce(t *testing.T) {
	t.Parallel()
	r := open(t)
	ids := r.submitN(100, plain)
	r.abandon(r.claimAll(store.ClaimRequest{Max: 100, Acknowledge: true})...)
	distributors := []*rig{r, r.another(), r.another()}
	reclaims := slices.Concat(together(len(distributors), func(i int) []store.Reclaim {
		reclaims, err := distributors[i].Sweep(t.Context(), window)
		assert.NoError(t, err)
		return reclaims
	})...)
	assert.ElementsMatch(t, ids, pluck(reclaims, func(r store.Reclaim) string { return r.SignalID }))
	assert.Equal(t, store.Rate{Ended: 100, Reclaimed: 100}, r.rate())
}

func TestASweepReclaimsInBatchesAndCountsOnlyItsOwn(t *testing.T) {
	onEitherClient(t, func(t *testing.T, opener opener, transactions bool) {
		const n = 90
		r := open(t)
		distributor, tap := r.farAndTapped(opener)
		claims := r.spinningN(n, fingerprinted)
		r.abandon(claims...)
		renewed, rivals, ours := claims[:2], claims[2:4], claims[4:]
		strikes := 0
		if transactions { // on a caller's client strikes go one by one
			r.set(bson.M{"maxAttempts": 1}, idsOf(claims)...)
			strikes = n - len(renewed)
		}
		tap.beforeWrite(func() {
			r.heartbeat(slices.Concat(renewed, ours)...)
			assert.Len(t, r.sweep(), len(rivals))
			r.abandon(ours...)
		})
		var reclaims []store.Reclaim
		sent := tap.during(func() { reclaims = distributor.sweep() })
		assert.Less(t, len(named("update", sent)), n/4)
		assert.ElementsMatch(t, idsOf(ours), pluck(reclaims, func(r store.Reclaim) string { return r.SignalID }))
		assert.ElementsMatch(t, idsOf(renewed), r.listIDs(store.Filter{Phases: []store.Phase{store.Processing}}))
		assert.Equal(t, strikes, r.streaks(1))
	})
}

func TestASweepCountsABatchWhoseReplyWasLost(t *testing.T) {
	t.Parallel()
	const n = 40
	r := open(t)
	distributor, link := r.unretried(byClient)
	r.abandon(r.spinningN(n, plain)...)
	lost := link.DropReply(func(command []byte) bool {
		return writesSignals(command) && bytes.Contains(command, []byte("receipts"))
	})
	assert.Len(t, distributor.sweep(), n)
	requireLost(t, lost)
	assert.Equal(t, store.Rate{Ended: n, Reclaimed: n}, distributor.rate())
}

// So it is when the primary steps down. The driver does not send an updateMany again.
func TestASweepCountsABatchThatWasStoredButNotConfirmed(t *testing.T) {
	t.Parallel()
	const n = 40
	r := open(t)
	distributor, link := r.unretried(byClient)
	r.abandon(r.spinningN(n, plain)...)
	link.Set(proxy.Trap{
		Request: func(command []byte) bool {
			return writesSignals(command) && bytes.Contains(command, []byte("receipts"))
		},
		Spring: func(command []byte) bool {
			copy(command, bytes.Replace(command, []byte("majority"), []byte("nonesuch"), 1))
			return true
		},
	})
	reclaims, err := distributor.Sweep(t.Context(), window)
	assert.Equal(t, n, r.count(bson.M{"phase": store.Pending}))
	assert.Len(t, reclaims, n)
	require.NoError(t, err)
}
