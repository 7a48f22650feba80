package store_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/store"
)

func TestWaitWakesForAnotherProcessesWork(t *testing.T) {
	t.Parallel()
	producer := open(t)
	for name, arrange := range map[string]func(*rig, store.Request) (makeWork func()){
		"insert": func(r *rig, req store.Request) func() { return func() { r.submit(req) } },
		"upsert": func(r *rig, req store.Request) func() { req.Fingerprint = "f"; return func() { r.submit(req) } },
		"release": func(r *rig, req store.Request) func() {
			c := r.claimed(req)
			return func() { r.release(c) }
		},
		"target": func(r *rig, req store.Request) func() {
			req.Target = "t"
			c := r.spinning(req)
			r.submit(req)
			r.claim(store.ClaimRequest{Queue: req.Queue})
			return func() { r.complete(c) }
		},
	} {
		producer.run(name, func(t *testing.T, r *rig) {
			makeWork, consumer := arrange(r, store.Request{Queue: name}), r.another()
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			// A second waiter keeps the stream open, so that no reopening gives a hint.
			go func() {
				for ctx.Err() == nil {
					consumer.Wait(ctx, "unused", time.Hour)
				}
			}()
			consumer.Wait(ctx, name, 2*time.Second) // long enough for the stream to open
			makeWork()
			consumer.Wait(ctx, name, time.Hour)
			require.NoError(t, ctx.Err())
			assert.Len(t, consumer.claim(store.ClaimRequest{Queue: name}), 1)
		})
	}
}

func TestWaitPollsWhenTheDatabaseIsAway(t *testing.T) {
	t.Parallel()
	r, link := open(t).throughProxy()
	link.Cut()
	defer link.Restore()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	r.Wait(ctx, queue, tick)
	assert.NoError(t, ctx.Err())
}

// idlers are claimers that wait for work, as long polls do. Each stops at its first claim.
type idlers struct {
	// wakeups counts the returns of WaitForWork.
	wakeups atomic.Int64
	claimed chan *store.Claim
}

// idle starts a claimer for each of queues, none of which has been claimed from yet.
func (r *rig) idle(poll time.Duration, left store.Room, queues ...string) *idlers {
	all := &idlers{claimed: make(chan *store.Claim, len(queues))}
	var running sync.WaitGroup
	r.t.Cleanup(running.Wait)
	for _, name := range queues {
		running.Go(func() {
			for ctx := r.t.Context(); r.WaitForWork(ctx, name, poll); {
				all.wakeups.Add(1)
				if claims, _ := r.ClaimWithin(ctx, store.ClaimRequest{Queue: name, Worker: "w"}, left); len(claims) > 0 {
					all.claimed <- claims[0]
					return
				}
			}
		})
	}
	return all
}

func (r *rig) awaitClaims(by *idlers, n int) (ids []string) {
	r.t.Helper()
	r.until("they have claimed", func() bool { return len(by.claimed) >= n })
	for range n {
		ids = append(ids, (<-by.claimed).Signal.ID)
	}
	return ids
}

// isPoll reports whether a command asks about a list of queues.
func isPoll(command bson.Raw) bool { return !command.Lookup("filter", "queue", "$in").IsZero() }

// duringPolls returns the commands that are sent until n polls have been.
func (r *rig) duringPolls(tap *tap, n int) (sent []bson.Raw) {
	r.t.Helper()
	return tap.during(func() {
		var polls atomic.Int64
		tap.before(func(command bson.Raw) bool { return isPoll(command) && polls.Add(1) == int64(n) })
		r.until("it has polled", func() bool { return polls.Load() == int64(n) })
	})
}

func numbered(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint("q", i)
	}
	return names
}

func TestIdleClaimersShareOnePoll(t *testing.T) {
	t.Parallel()
	r, tap := unopened(t).tapped()
	queues := numbered(500)
	r.submitN(5000, func(i int) store.Request {
		return store.Request{Queue: queues[i%100], Delay: time.Hour + time.Duration(i)*time.Second}
	})
	r.submitN(1000, func(int) store.Request { return store.Request{Queue: "unserved"} })
	all := r.idle(5*tick, nil, slices.Repeat(queues, 8)...)
	r.duringPolls(tap, 5)

	const polls = 10
	reads := named("find", r.duringPolls(tap, polls))
	assert.Less(t, len(reads), 2*polls)
	assert.Zero(t, all.wakeups.Load())
	for _, command := range explainable(t, reads[0]) {
		assert.Less(t, r.examined(command), int64(2*len(queues)))
	}
}

func TestThePollFindsWhatNoStreamTellsOf(t *testing.T) {
	t.Parallel()
	other := open(t)
	queues := numbered(300)
	paused := queues[:250]
	_, err := other.Act(t.Context(), store.Decision{Action: store.ActionPause, Queues: paused})
	require.NoError(t, err)
	other.submitN(4*len(paused), func(i int) store.Request { return store.Request{Queue: paused[i%len(paused)]} })
	delayed := other.submitN(50, func(i int) store.Request { return store.Request{Queue: queues[250+i], Delay: time.Hour} })

	r, tap := other.tapped()
	all := r.idle(5*tick, nil, queues...)
	assert.Less(t, len(r.duringPolls(tap, 10)), 40, "paused backlogs cost a poll one more command in all")
	assert.Zero(t, all.wakeups.Load())

	other.set(bson.M{"runAt": ago(time.Second)}, delayed...)
	assert.ElementsMatch(t, delayed, r.awaitClaims(all, len(delayed)))
	require.NoError(t, second(other.Resume(t.Context(), paused[99])))
	assert.Equal(t, paused[99], other.get(r.awaitClaims(all, 1)[0]).Queue)
}

func TestOnlyAsManyAreWokenAsThereIsWorkFor(t *testing.T) {
	t.Parallel()
	const signals = 50
	other := open(t)
	r, tap := other.tapped()
	all := r.idle(time.Hour, nil, slices.Repeat([]string{queue}, 1000)...)
	r.submit(store.Request{})
	r.awaitClaims(all, 1)

	// With no poll to fall back on, a lost wake-up would leave a signal behind.
	before := all.wakeups.Load()
	reads := named("find", tap.during(func() {
		assert.ElementsMatch(t, other.submitN(signals, plain), r.awaitClaims(all, signals))
	}))
	assert.LessOrEqual(t, all.wakeups.Load()-before, int64(signals+10))
	assert.Less(t, len(reads), 3*signals)
}

// choosy is a room that says of no kind that it is full, and takes none.
type choosy struct{}

func (choosy) Full() []string   { return nil }
func (choosy) Take(string) bool { return false }

func TestWorkThatNobodyCanTakeWakesOneClaimerInAPoll(t *testing.T) {
	t.Parallel()
	for name, arrange := range map[string]func(*rig) store.Room{
		"a full kind": func(r *rig) store.Room {
			r.submitN(10, plain)
			return room{"": 0}
		},
		"a claimer that turns all down": func(r *rig) store.Room {
			r.submitN(10, plain)
			return choosy{}
		},
		"a locked signal": func(r *rig) store.Room {
			r.lockUntilEnded(r.submit(store.Request{}).ID)
			return nil
		},
		"a line behind a locked signal": func(r *rig) store.Room {
			r.lockUntilEnded(r.submitN(10, onTarget("t"))[0])
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, tap := unopened(t).tapped()
			r.SetExtraPatience(0)
			const every = 10 * tick
			room, began := arrange(r), time.Now()
			all := r.idle(every, room, slices.Repeat([]string{queue}, 1000)...)
			r.duringPolls(tap, 20)
			wakeups := all.wakeups.Load()
			assert.LessOrEqual(t, wakeups, int64(5*time.Since(began)/every), "a few for each poll that was due, and not one for each claimer")
			assert.Empty(t, all.claimed)
		})
	}
}

func TestAWokenClaimerThatNeverClaimsKeepsNobodyWaiting(t *testing.T) {
	t.Parallel()
	r := open(t)
	id := r.submit(store.Request{}).ID
	require.True(t, r.WaitForWork(t.Context(), queue, tick))
	assert.Equal(t, []string{id}, r.awaitClaims(r.idle(tick, nil, queue), 1))
}

func TestAReopenedStreamFindsWhatItMissed(t *testing.T) {
	t.Parallel()
	other := open(t)
	r, link := other.throughProxy()
	all := r.idle(time.Hour, nil, queue, queue)
	other.submit(store.Request{})
	r.awaitClaims(all, 1)

	// The stream's connection loses the event, and is closed for that.
	link.Cut()
	id := other.submit(store.Request{}).ID
	other.submitN(10, func(int) store.Request { return store.Request{Queue: "other"} })
	link.Restore()
	assert.Equal(t, []string{id}, r.awaitClaims(all, 1))
}

func TestAFailedPollLetsEachQueueLookForItself(t *testing.T) {
	t.Parallel()
	r, link := open(t).throughProxy()
	link.Cut()
	defer link.Restore()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	assert.True(t, r.WaitForWork(ctx, queue, tick))
	assert.True(t, r.MayHaveWork(ctx, queue))
}

func TestAWaiterThatPollsRarelyDoesNotSlowTheOthers(t *testing.T) {
	t.Parallel()
	r := open(t)
	id := r.submit(store.Request{Delay: time.Hour}).ID
	ctx, stop := context.WithTimeout(t.Context(), patience)
	defer stop()
	woken := make(chan bool, 2)
	r.Wait(ctx, queue, time.Second) // takes the hint of the submission
	go func() { woken <- r.WaitForWork(ctx, queue, time.Hour) }()
	time.AfterFunc(500*time.Millisecond, func() { woken <- r.WaitForWork(ctx, queue, 50*time.Millisecond) })
	time.Sleep(time.Second)
	r.set(bson.M{"runAt": ago(time.Second)}, id) // which no change stream announces
	assert.True(t, <-woken)
}
