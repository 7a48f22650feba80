package store_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/store"
)

// duplicateWhilePending lands a duplicate of a Pending signal before every command that tap sees, unless it is locked by then.
func (r *rig) duplicateWhilePending(tap *tap, id string) {
	tap.before(func(bson.Raw) bool {
		ctx, session := begin(r.t)
		defer session.EndSession(ctx)
		count := bson.M{"$inc": bson.M{"deduplication.occurrenceCount": 1}}
		if second(r.signals().UpdateOne(ctx, bson.M{"_id": id, "phase": store.Pending}, count)) == nil {
			_ = session.CommitTransaction(ctx)
		}
		return false
	})
	r.t.Cleanup(func() { tap.before(nil) })
}

func TestASignalInAStormOfDuplicatesKeepsItsPlaceUnderALimit(t *testing.T) {
	t.Parallel()
	for _, stormed := range []int{0, 2} {
		r := open(t)
		r.setLimits(store.Limits{Concurrency: 3})
		ids := r.submitInOrder(6, fingerprinted)
		worker, tap := r.tapped()
		r.duplicateWhilePending(tap, ids[stormed])
		assert.Equal(t, ids[:3], idsOf(worker.claimWhenWoken(3)))
		assert.Greater(t, r.get(ids[stormed]).Deduplication.OccurrenceCount, int64(1))
	}
}

// Through a mongos, no conflict tells a transaction of the rival's claim.
func TestAClaimThatWritesItsSignalsFirstCountsARivalThatComesBetween(t *testing.T) {
	t.Parallel()
	for range 4 { // so that some signals are on another shard than their queue's document
		r := open(t)
		r.setLimits(store.Limits{Concurrency: 1})
		first := r.submit(store.Request{Target: "t" + r.db.Name()})
		worker, tap := r.tapped()
		var rival []*store.Claim
		locks := 0
		tap.before(func(command bson.Raw) bool {
			if name, _ := nameOf(command); name == "findAndModify" {
				locks++
			}
			switch {
			case locks == 1 && writesSignals(command) && command.Lookup("startTransaction").IsZero():
				r.set(bson.M{"beat": 1}, first.ID)
			case locks == 2:
				r.submit(store.Request{Target: "u" + r.db.Name(), Priority: 1})
				rival = r.claim(store.ClaimRequest{})
			}
			return locks == 2
		})
		assert.Empty(t, worker.claim(store.ClaimRequest{}))
		assert.Len(t, rival, 1)
		assert.Equal(t, 1, r.count(bson.M{"phase": store.Processing}))
	}
}

func TestThrottlesThatWaitForAClaimsLockShareOneWrite(t *testing.T) {
	t.Parallel()
	const spins = 50
	r, tap := unopened(t).tapped()
	r.setLimits(store.Limits{Concurrency: spins})
	r.submitN(spins, plain)
	claims := r.claimWhenWoken(spins)
	locked, session := begin(t)
	defer session.EndSession(locked)
	require.NoError(t, second(r.db.Collection(schema.Queues).UpdateByID(locked, queue, bson.M{"$set": bson.M{"beat": 1}})))

	var reads, writes atomic.Int64
	tap.before(func(command bson.Raw) bool {
		switch name, collection := nameOf(command); {
		case name == "find" && collection == schema.Signals:
			reads.Add(1)
		case name == "update" && collection == schema.Queues:
			writes.Add(1)
		}
		return false
	})
	var throttles sync.WaitGroup
	for i, c := range claims {
		throttles.Go(func() { assert.NoError(t, second(r.Throttle(t.Context(), c, time.Duration(i+1)*time.Hour))) })
	}
	r.until("all are under way", func() bool { return reads.Load() >= spins && writes.Load() > 0 })
	r.submit(store.Request{Queue: "other"})
	assert.EqualValues(t, 1, writes.Load())
	require.NoError(t, session.AbortTransaction(locked))
	throttles.Wait()
	assert.WithinDuration(t, time.Now().Add(spins*time.Hour), r.queueLimits().ThrottledUntil, 10*time.Minute, "the longest holds")
}

func TestARateGoesByTheClockThatStampsItsStarts(t *testing.T) {
	t.Parallel()
	r, link := open(t), testdb.Proxy(t)
	link.ShiftClock(2 * time.Hour) // as of a mongos whose host is ahead
	r.setLimits(store.Limits{Rate: onePerHour})
	ids := r.submitInOrder(2, plain)
	ahead, tap := r.tapped(onURI(link.URI()))
	require.Len(t, ahead.claim(plenty), 1)
	sent := tap.during(func() { assert.Empty(t, ahead.claim(plenty)) })
	assert.False(t, slices.ContainsFunc(sent, inTransaction))
	assert.Equal(t, "its queue is at its rate of 1/h", ahead.whyHeld(ids[1]))
}

func TestALimitThatIsLoweredOrAPauseStopsAClaimThatHasPicked(t *testing.T) {
	t.Parallel()
	for want, change := range []func(r *rig){
		0: func(r *rig) { require.NoError(t, second(r.Pause(t.Context(), queue))) },
		1: func(r *rig) { r.setLimits(store.Limits{Rate: onePerHour}) },
		2: func(r *rig) { r.setLimits(store.Limits{Concurrency: 2}) },
		3: func(r *rig) { r.setLimits(store.Limits{GroupConcurrency: 3}) },
	} {
		r := open(t)
		r.setLimits(store.Limits{Concurrency: 10})
		ids := r.submitInOrder(10, ofGroup("a"))
		worker, tap := r.tapped()
		tap.before(func(command bson.Raw) bool {
			if inTransaction(command) {
				change(r)
			}
			return inTransaction(command)
		})
		assert.ElementsMatch(t, ids[:want], idsOf(worker.claimAll(plenty)))
	}
}

func TestAProcessInTheMiddleOfABacklogLearnsOfALimit(t *testing.T) {
	t.Parallel()
	r := open(t)
	r.multiply(r.submit(store.Request{}).ID, 2000, bson.M{"runAt": ago(time.Hour)})
	held := 0
	for held < 1200 { // by then it no longer reads from the top
		held += len(r.claim(plenty))
	}
	r.another().setLimits(store.Limits{Concurrency: held + 5})
	assert.Len(t, r.claimAll(plenty), 5)
}

func TestASignalThatIsHeldBackExpiresAndTakesNoStart(t *testing.T) {
	t.Parallel()
	r := open(t)
	r.setLimits(store.Limits{GroupRate: onePerHour})
	late, next := r.submit(store.Request{Group: "a", StartWithin: time.Hour}).ID, r.submit(store.Request{Group: "a"}).ID
	r.set(bson.M{"startBy": ago(time.Minute)}, late)
	assert.Equal(t, []string{next}, idsOf(r.claimAll(plenty)))
	assert.Equal(t, store.Cancelled, r.get(late).Phase)
}

// A seat counts here from after its claim until before its ending, so a count over the limit is no accident of timing.
func TestSeatsThatChangeHandsFastAreNeverOverALimit(t *testing.T) {
	t.Parallel()
	const signals, limit, groupLimit, groups = 120, 5, 2, 4
	r := open(t)
	r.setLimits(store.Limits{Concurrency: limit, GroupConcurrency: groupLimit})
	r.submitN(signals, func(i int) store.Request {
		req := store.Request{Group: strconv.Itoa(i * groups / signals)}
		if i%3 == 0 {
			req.Target = strconv.Itoa(i % 2)
		}
		return req
	})
	ctx, stop := context.WithTimeout(t.Context(), 4*patience)
	defer stop()
	var all, completed atomic.Int64
	var byGroup [groups]atomic.Int64
	spin := func(process *rig, c *store.Claim) {
		group, _ := strconv.Atoi(c.Signal.Group)
		assert.LessOrEqual(t, all.Add(1), int64(limit))
		assert.LessOrEqual(t, byGroup[group].Add(1), int64(groupLimit))
		assert.NoError(t, second(process.Acknowledge(t.Context(), c, time.Minute)))
		all.Add(-1)
		byGroup[group].Add(-1)
		assert.NoError(t, process.Complete(t.Context(), c))
		if completed.Add(1) == signals {
			stop()
		}
	}
	var running sync.WaitGroup
	for _, process := range []*rig{r, r.another(), r.another()} {
		running.Go(func() {
			for more := true; more; {
				claims, err := process.Claim(ctx, store.ClaimRequest{Queue: queue, Worker: "w", Max: 3})
				assert.True(t, err == nil || ctx.Err() != nil, "%v", err)
				for _, c := range claims {
					running.Go(func() { spin(process, c) })
				}
				more = len(claims) > 0 || process.WaitForWork(ctx, queue, time.Second)
			}
		})
	}
	running.Wait()
	assert.Equal(t, signals, r.count(bson.M{"phase": store.Completed, "fence": 1}))
}
