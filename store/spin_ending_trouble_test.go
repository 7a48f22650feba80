package store_test

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/internal/testdb/proxy"
	"github.com/signal-spindle/spindle/store"
)

func TestFailuresDoNotWaitForOneThatIsLocked(t *testing.T) {
	t.Parallel()
	for name, failure := range map[string]store.Failure{"strikes": forGood, "retries": {}} {
		t.Run(name, func(t *testing.T) {
			onEveryClient(t, func(t *testing.T, r, far *rig, _ bool) {
				const n = 40
				claims := r.spinningN(n, fingerprinted)
				locked := claims[n/2]
				abort := r.holdOpen(store.Request{Fingerprint: locked.Signal.Fingerprint})
				var others, all sync.WaitGroup
				others.Add(n - 1)
				for _, c := range claims {
					all.Go(func() {
						if c != locked {
							defer others.Done()
							assert.NoError(t, second(far.Fail(t.Context(), c, failure)))
						}
						for c == locked && second(far.Fail(t.Context(), c, failure)) != nil && t.Context().Err() == nil {
							continue
						}
					})
				}
				others.Wait()
				assert.Equal(t, []string{locked.Signal.ID}, r.listIDs(store.Filter{Phases: []store.Phase{store.Processing}}))
				abort()
				all.Wait()
				assert.Equal(t, n, r.count(bson.M{"history": bson.M{"$size": 1}}))
				assert.Equal(t, store.Rate{Ended: n}, far.rate())
			})
		})
	}
}

func TestAConflictOverOneStrikeLeavesMostInBatches(t *testing.T) {
	t.Parallel()
	const n = 200
	r := open(t)
	distributor, tap := r.farAndTapped(byURI)
	distributor.SetExtraPatience(2 * time.Second) // since it must give up the locked one
	claims := r.spinningN(n, fingerprinted)
	r.abandon(claims...)
	r.set(bson.M{"maxAttempts": 1}, idsOf(claims)...)
	r.holdOpen(fingerprinted(n / 2))
	sent := tap.during(func() { assert.Len(t, distributor.sweep(), n-1) })
	most := n / 8
	if r.routed() { // where a part that is slow counts as held up, and goes one by one too
		most = n / 2
	}
	assert.Less(t, len(named("commitTransaction", sent)), most)
	assert.Equal(t, n-1, r.streaks(1))
}

func TestADamagedSignalDoesNotFailItsBatch(t *testing.T) {
	onEitherClient(t, func(t *testing.T, opener opener, _ bool) {
		const n = 40
		r := open(t)
		far, _ := r.farAndTapped(opener)
		claims := r.spinningN(n, fingerprinted)
		damaged := claims[n/2].Signal.ID
		r.set(bson.M{"history": "none"}, damaged)
		results := far.failAll(claims)
		require.ErrorIs(t, results[n/2].err, store.ErrClaimLost)
		assert.True(t, r.get(damaged).RequiresManualReview)
		assert.Equal(t, allEnded(store.Failed, n-1), slices.Delete(results, n/2, n/2+1))
		assert.Equal(t, n-1, r.streaks(1))
	})
}

func TestABatchOfFailuresWhoseReplyWasLostCountsOnce(t *testing.T) {
	onEitherClient(t, func(t *testing.T, open opener, transactions bool) {
		const n = 64
		request, strikes := fingerprinted, n
		if !transactions { // one that the cut left open would keep its locks for a minute
			request, strikes = plain, 0
		}
		r, link := unopened(t).unretried(open, impatient)
		claims := r.another().spinningN(n, request)
		lost := loseOutcome(link, transactions)
		allAgree := func() bool { return slices.Equal(allEnded(store.Failed, n), r.failAll(claims)) }
		require.False(t, allAgree())
		requireLost(t, lost)
		link.Restore()
		r.until("the repeats succeed", allAgree)
		assert.Equal(t, n, r.count(bson.M{"history": bson.M{"$size": 1}}))
		assert.Equal(t, strikes, r.streaks(1))
		assert.Equal(t, store.Rate{Ended: n}, r.rate())
	})
}

func TestEndingsAreBoundedInBytes(t *testing.T) {
	t.Parallel()
	const most = 8
	n := testdb.Size(most+2, 24)
	r, tap := unopened(t).tapped(func(c *store.Config) { c.OpTimeout = patience })
	large := store.Request{Payload: []byte(`"` + strings.Repeat("x", store.MaxPayloadBytes-2) + `"`)}
	claims := r.spinningN(2*n, func(int) store.Request { return large })
	r.abandon(claims[n:]...)
	for _, command := range named("update", tap.during(func() {
		assert.Equal(t, allEnded(store.Failed, n), r.failAll(claims[:n]))
		assert.Len(t, r.sweep(), n)
	})) {
		assert.LessOrEqual(t, mentioned(command, idsOf(claims)), most)
	}
}

// Nobody could abort such a transaction, so it would keep all of its signals locked for a minute.
func TestEndingsShareNoTransactionOnACallersClient(t *testing.T) {
	t.Parallel()
	const n = 40
	r := open(t)
	far, tap := r.farAndTapped(byClient)
	claims := r.spinningN(2*n, fingerprinted)
	r.set(bson.M{"maxAttempts": 1}, idsOf(claims[n+n/2:])...) // so half of the reclaims are strikes, like half of the failures
	r.abandon(claims[n:]...)
	sent := tap.during(func() {
		require.NoError(t, errors.Join(together(n, func(i int) error { return second(far.Fail(t.Context(), claims[i], store.Failure{Permanent: i%2 == 0})) })...))
		assert.Len(t, far.sweep(), n)
	})
	for _, command := range named("update", sent) {
		if inTransaction(command) {
			require.LessOrEqual(t, mentioned(command, idsOf(claims)), 1)
		}
	}
	writes := len(statementsOn(t, sent))
	if r.routed() { // where each signal has a statement, and they share only the command
		writes = len(slices.DeleteFunc(sent, func(command bson.Raw) bool { return !writesSignals(command) }))
	}
	assert.Less(t, writes, n+n/2, "the others still go together")
	assert.Equal(t, n, r.streaks(1))
}

// Streaks are all on one shard.
func TestFailuresDoNotWaitForTheStreakOfAnother(t *testing.T) {
	t.Parallel()
	const n = 40
	r, link := open(t), testdb.Proxy(t)
	far := r.another(onURI(link.URI()))
	link.Delay(10 * time.Millisecond)
	claims := r.spinningN(n, fingerprinted)
	down, up := context.WithCancel(t.Context())
	defer up()
	readsStreaks := func(command []byte) bool {
		return proxy.Command("find")(command) && bytes.Contains(command, []byte(schema.Streaks))
	}
	for range 2 * n {
		link.Set(proxy.Trap{Request: readsStreaks, Spring: func([]byte) bool { <-down.Done(); return true }})
	}
	link.Set(proxy.Trap{Request: proxy.Command("killSessions"), Spring: func([]byte) bool { return false }})
	var others, strikes sync.WaitGroup
	for i, c := range claims {
		if i == n/2 {
			strikes.Go(func() { assert.NoError(t, second(far.Fail(t.Context(), c, forGood))) })
		} else {
			others.Go(func() { assert.NoError(t, second(far.Fail(t.Context(), c, store.Failure{}))) })
		}
	}
	others.Wait()
	up()
	strikes.Wait()
}
