package store_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/testdb"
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
		busy := r.submitN(testdb.Size(600, 2000), func(int) store.Request { return store.Request{Target: "busy", Priority: 1} })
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
	r := open(t).patient()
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

func onTarget(target string) func(int) store.Request {
	return func(int) store.Request { return store.Request{Target: target} }
}

// lockUntilEnded writes to a signal in a transaction, which stays open until end is called or the test ends.
func (r *rig) lockUntilEnded(id string) (end func()) {
	r.t.Helper()
	session, err := r.db.Client().StartSession()
	require.NoError(r.t, err)
	end = func() { session.EndSession(context.Background()) }
	r.t.Cleanup(end)
	require.NoError(r.t, session.StartTransaction())
	_, err = r.signals().UpdateByID(mongo.NewSessionContext(r.t.Context(), session), id, bson.M{"$set": bson.M{"touched": true}})
	require.NoError(r.t, err)
	return end
}

// dueInOrder makes signals due a millisecond apart, since shards break a tie as they like.
func (r *rig) dueInOrder(ids ...string) {
	r.t.Helper()
	r.set(bson.M{"runAt": bson.M{"$add": bson.A{time.Unix(1e9, 0), bson.M{"$indexOfArray": bson.A{ids, "$_id"}}}}}, ids...)
}

// awaitParked claims in vain until n signals are parked.
func (r *rig) awaitParked(n int) {
	r.t.Helper()
	r.until("they are parked", func() bool {
		require.Empty(r.t, r.claim(store.ClaimRequest{Max: 4}))
		return r.count(bson.M{"parked": true}) == n
	})
}

// awaitNext claims the next signal of the default queue, once there is one.
func (r *rig) awaitNext() *store.Claim {
	r.t.Helper()
	var claims []*store.Claim
	r.until("a signal is claimed", func() bool {
		claims = r.claim(store.ClaimRequest{})
		return len(claims) > 0
	})
	return claims[0]
}

// parksIn returns how many statements of a command park waiters, and whether each takes only one.
func parksIn(command bson.Raw) (n int, bounded bool) {
	array, _ := command.Lookup("updates").ArrayOK()
	statements, _ := array.Values()
	bounded = true
	for _, statement := range statements {
		if parks, _ := statement.Document().Lookup("u", "$set", "parked").BooleanOK(); parks {
			multi, _ := statement.Document().Lookup("multi").BooleanOK()
			n, bounded = n+1, bounded && !multi
		}
	}
	return n, bounded
}

func TestClaimsReadPastShortLines(t *testing.T) {
	t.Parallel()
	const targets, length, most = 60, 10, 20
	r := open(t).patient()
	longAgo := time.Now().Add(-time.Hour)
	ids := r.submitN(targets*length, func(i int) store.Request {
		return store.Request{Target: fmt.Sprint(i / length), RunAt: longAgo.Add(time.Duration(i) * time.Second)}
	})
	for turn := range length {
		var want []string
		for target := range most {
			want = append(want, ids[target*length+turn])
		}
		claims := r.claim(store.ClaimRequest{Max: most, Acknowledge: true})
		require.Equal(t, want, idsOf(claims), "turn %d", turn)
		require.Zero(t, r.count(bson.M{"parked": true}))
		r.complete(claims...)
	}
}

// Left in the claim index, it could be claimed between the end of a spin and the waking of the next.
func TestALatecomerJoinsALineThatIsParked(t *testing.T) {
	t.Parallel()
	r := open(t)
	r.spinning(store.Request{Target: "t"})
	r.submit(store.Request{Target: "t"})
	r.awaitParked(1)
	late, other := r.submit(store.Request{Target: "t"}).ID, r.submit(store.Request{}).ID
	r.dueInOrder(late, other)
	assert.Equal(t, other, r.next().Signal.ID)
	r.until("it is parked too", func() bool { return r.count(bson.M{"parked": true}) == 2 })
}

func TestParkingIsBoundedInCountAndBytes(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ waiters, bytes, most int }{"many": {1000, 10, 256}, "large": {testdb.Size(10, 20), 1<<20 - 100, 8}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, tap := unopened(t).tapped()
			r.spinning(store.Request{Target: "t"})
			r.submitN(c.waiters, func(int) store.Request { return store.Request{Target: "t", Payload: []byte(quoted(c.bytes))} })
			for _, command := range tap.during(func() {
				r.awaitParked(c.waiters)
			}) {
				n, bounded := parksIn(command)
				assert.True(t, bounded)
				assert.LessOrEqual(t, n, c.most)
			}
		})
	}
}

func TestClaimsGoOnInOrderWhileALongLineIsParked(t *testing.T) {
	t.Parallel()
	const waiters = 30_000
	r := open(t).patient()
	holder := r.spinning(store.Request{Target: "t"})
	line := r.submitN(5, func(int) store.Request { return store.Request{Target: "t", Priority: 2} })
	low, level := r.submitN(5, plain), r.submitN(5, func(int) store.Request { return store.Request{Priority: 1} })
	r.dueInOrder(slices.Concat(line, low, level)...)
	r.multiply(line[0], waiters, bson.M{"priority": 1})
	other, next := r.another().patient(), func() *store.Claim { return r.ack(r.next()) }

	assert.Equal(t, level[0], next().Signal.ID)
	require.Less(t, r.count(bson.M{"parked": true}), waiters, "the claim has waited for the parking")
	urgent := other.submit(store.Request{Priority: 3}).ID
	assert.Equal(t, urgent, next().Signal.ID)
	for i, id := range line {
		other.complete(holder)
		holder = next()
		assert.Equal(t, id, holder.Signal.ID, "the freed target outranks the rest")
		if i > 0 {
			assert.Equal(t, level[i], next().Signal.ID)
		}
	}
	assert.Equal(t, low[0], next().Signal.ID)
}

func TestALineKeepsItsOrderAsItIsParked(t *testing.T) {
	t.Parallel()
	r := open(t)
	line := r.submitN(2000, onTarget("t"))
	r.dueInOrder(line...)
	for _, id := range line[:60] {
		c := r.awaitNext()
		require.Equal(t, id, c.Signal.ID)
		assert.Empty(t, r.claim(store.ClaimRequest{Max: 4}))
		r.complete(r.ack(c))
	}
}

func TestALockedWaiterHoldsUpNoOtherParking(t *testing.T) {
	t.Parallel()
	for _, place := range []int{0, 10, 19} {
		r := open(t)
		r.spinning(store.Request{Target: "t"})
		line := r.submitN(20, onTarget("t"))
		behind := r.submit(store.Request{Priority: -1}).ID
		unlock := r.lockUntilEnded(line[place])

		assert.Equal(t, behind, r.awaitNext().Signal.ID)
		r.awaitParked(len(line) - 1)
		unlock()
		r.awaitParked(len(line))
	}
}

func TestALockedWaiterHoldsUpOnlyItsOwnLine(t *testing.T) {
	t.Parallel()
	r := open(t, func(c *store.Config) { c.OpTimeout = 2 * patience })
	r.SetExtraPatience(time.Second) // or on a busy machine the free waiter could pass for locked
	holders := []*store.Claim{r.spinning(store.Request{Target: "a"}), r.spinning(store.Request{Target: "b"})}
	first := r.submit(store.Request{Target: "a", Priority: 1}).ID
	r.submit(store.Request{Target: "a"})
	other := r.submit(store.Request{Target: "b"}).ID
	r.awaitParked(3)
	unlock := r.lockUntilEnded(first)

	r.complete(holders...)
	r.sweep()
	assert.Equal(t, []string{other}, idsOf(r.claimAll(store.ClaimRequest{})))
	require.Equal(t, true, r.stored(first)["parked"], "all that has waited for the transaction to end")
	unlock()
	assert.Equal(t, first, r.awaitNext().Signal.ID, "it is woken without another sweep")
}

func TestASweepOfManyLinesSendsFewCommands(t *testing.T) {
	t.Parallel()
	const lines = 5000
	r, tap := unopened(t).tapped()
	idle := len(tap.during(func() { r.sweep() }))
	holder, waiter := r.spinning(store.Request{Target: "t"}), r.submit(store.Request{Target: "t"}).ID
	r.awaitParked(1)

	// Each of 500 queues has 10 busy targets, all named alike and so in one lane apiece.
	for i := range 10 {
		target := fmt.Sprint("t", i)
		spread := func(role string, fields bson.M) bson.M {
			fields["_id"] = bson.M{"$concat": bson.A{"$_id", target, role}}
			fields["queue"] = bson.M{"$concat": bson.A{"q", bson.M{"$toString": bson.M{"$mod": bson.A{"$copy", lines / 10}}}}}
			fields["target"], fields["lane"] = target, schema.LaneOf(target)
			return fields
		}
		if i < 5 {
			r.multiply(holder.Signal.ID, lines/10, spread("holder", bson.M{}))
		} else { // the target is free, and its next signal awaits a worker
			r.multiply(waiter, lines/10, spread("next", bson.M{"parked": false, "priority": 1}))
		}
		r.multiply(waiter, 3*lines/10, spread("waiter", bson.M{}))
	}
	sent := tap.during(func() { r.sweep() })
	assert.LessOrEqual(t, len(sent), idle+8)
	assert.Empty(t, named("findAndModify", sent))

	// As if a holder had died between storing its result and waking the next, past the first page.
	r.set(bson.M{"phase": store.Completed}, holder.Signal.ID+"99t0holder")
	r.set(bson.M{"priority": -1}, waiter+"98t9next") // and a latecomer were in the claim index
	assert.Len(t, named("findAndModify", tap.during(func() { r.sweep() })), 2)
	assert.Equal(t, 1, r.count(bson.M{"queue": "q99", "target": "t0", "phase": store.Pending, "parked": false}))
	assert.Equal(t, 2, r.count(bson.M{"queue": "q98", "target": "t9", "phase": store.Pending, "parked": false}))
}
