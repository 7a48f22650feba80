package store_test

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/store"
)

// onEveryPath runs a test for each way of claiming, with a request that takes it.
func onEveryPath(t *testing.T, test func(t *testing.T, r *rig, req store.ClaimRequest)) {
	t.Parallel()
	for name, req := range map[string]store.ClaimRequest{
		"one by one":  {Max: 8, Batch: 1},
		"small batch": {Max: 20},
		"large batch": {Max: 64}, // in a transaction, where that is quicker
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			req.Queue, req.Worker, req.Acknowledge = queue, "w", true
			test(t, open(t).patient(), req)
		})
	}
}

func TestClaimsGoByPriorityThenTime(t *testing.T) {
	onEveryPath(t, func(t *testing.T, r *rig, req store.ClaimRequest) {
		start := time.Now().Add(-time.Hour)
		r.submitN(150, func(i int) store.Request {
			return store.Request{Priority: (i%3 - 1) * 100, RunAt: start.Add(time.Duration(i*37%150) * time.Second)}
		})
		assert.Len(t, r.claim(req), req.Max)
		rest := pluck(r.claimAll(req), func(c *store.Claim) string { return c.Signal.ID })

		signals := r.list(store.Filter{}, 1000)
		slices.SortFunc(signals, func(a, b store.Signal) int { return cmp.Or(b.Priority-a.Priority, a.RunAt.Compare(b.RunAt)) })
		assert.Equal(t, pluck(signals[req.Max:], func(s store.Signal) string { return s.ID }), rest)
	})
}

func TestOnlyDueSignalsOfARunningQueueAreClaimed(t *testing.T) {
	onEveryPath(t, func(t *testing.T, r *rig, req store.ClaimRequest) {
		ids := r.submitN(2*req.Max, func(int) store.Request { return store.Request{Delay: time.Hour} })
		r.submit(store.Request{RunAt: time.Now().Add(time.Hour), Priority: 100})
		r.submit(store.Request{Queue: "other"})
		assert.Empty(t, r.claim(req))

		operator := r.another()
		toggle := func(do func(context.Context, string) (bool, error)) {
			for _, want := range []bool{true, false} {
				changed, err := do(t.Context(), queue)
				require.NoError(t, err)
				assert.Equal(t, want, changed)
			}
		}
		toggle(operator.Pause)
		r.set(bson.M{"runAt": ago(time.Second)}, ids[:req.Max]...)
		assert.Empty(t, r.claim(req))
		assert.Len(t, r.claim(store.ClaimRequest{Queue: "other"}), 1)
		toggle(operator.Resume)
		assert.ElementsMatch(t, ids[:req.Max], idsOf(r.claimAll(req)))
	})
}

// A reading of the clock lags by as long as its reply took to come.
func TestASpinIsNotRecordedAsStartingBeforeItWasDue(t *testing.T) {
	t.Parallel()
	r, link := open(t), testdb.Proxy(t)
	link.ShiftClock(-time.Hour)
	r.submitN(3, plain)
	lagging := r.another(onURI(link.URI()))
	for _, n := range []int{1, 2} {
		claims := lagging.claim(store.ClaimRequest{Max: n, Acknowledge: true})
		require.Len(t, claims, n)
		for _, c := range claims {
			stored := r.get(c.Signal.ID)
			assert.WithinRange(t, stored.StartedAt, stored.RunAt, stored.ClaimedAt)
			assert.True(t, stored.Timeout.After(stored.StartedAt))
			assert.Equal(t, stored.StartedAt, c.Signal.StartedAt)
		}
	}
}

func TestAClaimIsItsOwnAcknowledgementOnlyWhereASpinCanBeSpared(t *testing.T) {
	onEveryPath(t, func(t *testing.T, r *rig, req store.ClaimRequest) {
		kinds := []store.Request{{MaxAttempts: 2}, {AtMostOnce: true}, {MaxAttempts: 1}}
		r.submitN(req.Max, func(i int) store.Request { return kinds[i%3] })
		claims := r.claim(req)
		require.Len(t, claims, req.Max)
		var spent []*store.Claim
		for _, c := range claims {
			assert.Equal(t, r.get(c.Signal.ID), c.Signal)
			assert.Equal(t, c.Signal.MaxAttempts == 2, c.Signal.Acknowledged)
			if c.Signal.Acknowledged {
				assert.Equal(t, 1, c.Signal.Attempt)
				assert.WithinDuration(t, c.Signal.ClaimedAt.Add(time.Minute), c.Signal.Timeout, 10*time.Second)
				spent = append(spent, c)
			} else {
				assert.Zero(t, c.Signal.Attempt)
				assert.Zero(t, c.Signal.Timeout)
			}
		}

		r.abandon(claims...)
		require.Len(t, r.sweep(), req.Max)
		var again []*store.Claim
		for range spent { // a worker takes one at a time of those that may have killed the last
			req.Worker += "w"
			again = append(again, r.claimAll(req)...)
		}
		assert.Len(t, again, req.Max, "nothing has used up its only spin")
		assert.NotEmpty(t, spent)
		for _, c := range again {
			assert.False(t, c.Signal.Acknowledged, "every attempt is now the last")
			assert.EqualValues(t, 2, c.Signal.Fence)
		}
	})
}

// drain has several stores claim and complete until n signals are done. It calls
// spin with each batch, before any of it is completed.
func (r *rig) drain(req store.ClaimRequest, n int, spin func([]*store.Claim)) {
	ctx, cancel := context.WithTimeout(r.t.Context(), 2*patience)
	defer cancel()
	stores := []*rig{r, r.another(), r.another()}
	var done atomic.Int64
	together(2*len(stores), func(i int) bool {
		st := stores[i%len(stores)]
		for done.Load() < int64(n) && ctx.Err() == nil {
			// A starved store's transaction may be aborted; a worker tries again.
			claims, _ := st.Claim(ctx, req)
			if len(claims) == 0 {
				st.Wait(ctx, queue, 50*time.Millisecond)
				continue
			}
			assert.LessOrEqual(r.t, len(claims), req.Max)
			spin(claims)
			together(len(claims), func(i int) bool {
				err := st.Complete(ctx, claims[i])
				if err != nil {
					err = st.Complete(ctx, claims[i])
				}
				return assert.NoError(r.t, err)
			})
			done.Add(int64(len(claims)))
		}
		return true
	})
	require.Equal(r.t, n, r.count(bson.M{"phase": store.Completed, "attempt": 1}))
}

func TestSeveralStoresClaimEachSignalOnce(t *testing.T) {
	onEveryPath(t, func(t *testing.T, r *rig, req store.ClaimRequest) {
		ids := r.submitN(12*req.Max, fingerprinted)
		var mu sync.Mutex
		var spun []string
		r.drain(req, len(ids), func(claims []*store.Claim) {
			mu.Lock()
			defer mu.Unlock()
			spun = append(spun, idsOf(claims)...)
		})
		assert.Equal(t, slices.Sorted(slices.Values(ids)), slices.Sorted(slices.Values(spun)))
	})
}

func TestClaimRefusesBadRequests(t *testing.T) {
	t.Parallel()
	for field, req := range map[string]store.ClaimRequest{
		"queue":        {Worker: "w"},
		"worker":       {Queue: queue},
		"max":          {Queue: queue, Worker: "w", Max: -1},
		"Batch":        {Queue: queue, Worker: "w", Batch: 1001},
		"ReclaimAfter": {Queue: queue, Worker: "w", Timing: store.Timing{ReclaimAfter: 89 * time.Second}},
	} {
		requireInvalid(t, req.Validate(), field)
	}
	assert.Equal(t, store.Timing{Heartbeat: 30 * time.Second, ReclaimAfter: window, AckTimeout: time.Minute}, store.Timing{}.WithDefaults())
	assert.Equal(t, 150*time.Second, store.Timing{}.GiveUpAfter())
}
