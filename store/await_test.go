package store_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/store"
)

// awaiting calls Await in the background.
func (r *rig) awaiting(id string) <-chan store.Signal {
	ended := make(chan store.Signal, 1)
	go func() {
		ctx, cancel := context.WithTimeout(r.t.Context(), patience)
		defer cancel()
		signal, err := r.Await(ctx, id)
		assert.NoError(r.t, err)
		ended <- signal
	}()
	return ended
}

func (tap *tap) sawStream() bool {
	tap.mu.Lock()
	defer tap.mu.Unlock()
	return len(named("getMore", tap.commands)) > 0
}

func TestAwaitReturnsAtEveryEndingAndNoSooner(t *testing.T) {
	t.Parallel()
	r := open(t, func(c *store.Config) { c.BlockAfter = 1 })
	waiter, tap := r.tapped()
	for want, end := range map[store.Phase]func(*store.Claim){
		store.Completed: func(c *store.Claim) { c.SetOutput([]byte("7")); r.complete(c) },
		store.Blocked:   func(c *store.Claim) { r.fail(c, forGood) },
		store.Timeout:   func(c *store.Claim) { r.release(c) },
		store.Cancelled: func(c *store.Claim) { r.snooze(c, time.Hour); r.cancel(c.Signal.ID) },
	} {
		c := r.spinning(store.Request{AtMostOnce: true, Fingerprint: string(want)})
		ended := waiter.awaiting(c.Signal.ID)
		r.until("the stream is open", tap.sawStream)
		r.snooze(c, 0)
		end(r.ack(r.next()))
		signal := <-ended
		require.Equal(t, want, signal.Phase)
		assert.Equal(t, r.get(signal.ID), signal)
		assert.Equal(t, signal, <-waiter.awaiting(signal.ID))
		output, err := store.OutputOf[int](signal)
		assert.Equal(t, want == store.Completed, err == nil && output == 7, err)
	}
	require.ErrorIs(t, second(r.Await(t.Context(), "none")), store.ErrNotFound)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, second(r.Await(ctx, r.submit(store.Request{}).ID)), context.DeadlineExceeded)
}

func TestAThousandWaitersShareOneStreamAndFewReads(t *testing.T) {
	t.Parallel()
	r := open(t)
	waiter, tap := r.tapped()
	ids := r.submitN(1000, plain)
	sent := tap.during(func() {
		ended := pluck(ids, waiter.awaiting)
		r.until("the stream is open", tap.sawStream)
		r.complete(r.claimAll(store.ClaimRequest{Max: 256, Acknowledge: true})...)
		for i, id := range ids {
			assert.Equal(t, id, (<-ended[i]).ID)
		}
	})
	aggregates := named("aggregate", sent)
	assert.Less(t, len(aggregates)+len(named("find", sent)), len(ids)/2)
	assert.Len(t, slices.DeleteFunc(aggregates, func(c bson.Raw) bool { return !strings.Contains(c.String(), "$changeStream") }), 1)
}

func TestWaitersForOneSignalShareItsJournal(t *testing.T) {
	t.Parallel()
	r, tap := open(t).tapped()
	c := r.spinning(store.Request{})
	r.checkpoint(c, "1")
	id := r.complete(c)
	sent := tap.during(func() {
		for _, ended := range pluck(slices.Repeat([]string{id}, 1000), r.awaiting) {
			checkpoint := (<-ended).Checkpoint
			assert.Equal(t, "1", string(checkpoint))
			clear(checkpoint) // each has its own
		}
	})
	assert.Less(t, len(sent), 500)
}

func TestAwaitReadsAnEndingFromAMajority(t *testing.T) {
	t.Parallel()
	r, tap := open(t).tapped()
	id := r.complete(r.spinning(store.Request{}))
	reads := named("aggregate", tap.during(func() { <-r.awaiting(id) }))
	require.Len(t, reads, 1)
	assert.Equal(t, "majority", reads[0].Lookup("readConcern", "level").StringValue())
}

func TestAwaitRidesOutAnOutageButNotTheStoresClosing(t *testing.T) {
	t.Parallel()
	r := open(t)
	link, tap := testdb.Proxy(t), new(tap)
	waiter := byURI(r, link.URI(), tap.driver(), func(c *store.Config) { c.OpTimeout = 2 * time.Second })
	c := r.spinning(store.Request{})
	ended := waiter.awaiting(c.Signal.ID)
	r.until("the stream is open", tap.sawStream)
	link.Cut()
	r.complete(c)
	link.Restore()
	assert.Equal(t, store.Completed, (<-ended).Phase)

	id, failed := r.submit(store.Request{}).ID, make(chan error)
	go func() { failed <- second(waiter.Await(t.Context(), id)) }()
	require.NoError(t, waiter.Close(t.Context()))
	assert.Error(t, <-failed)
}

func TestAwaitNoticesThatItsSignalIsDeleted(t *testing.T) {
	t.Parallel()
	r, tap := open(t).tapped()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	id, failed := r.submit(store.Request{}).ID, make(chan error)
	go func() { failed <- second(r.Await(ctx, id)) }()
	r.until("the stream is open", tap.sawStream)
	require.NoError(t, second(r.signals().DeleteMany(ctx, bson.M{})))
	assert.ErrorIs(t, <-failed, store.ErrNotFound)
}

func TestAllYieldsEveryPageAndStopsWhenTold(t *testing.T) {
	t.Parallel()
	r := open(t)
	ids := r.submitN(450, plain)
	var yielded []string
	for signal, err := range r.All(t.Context(), store.Filter{}) {
		require.NoError(t, err)
		if yielded = append(yielded, signal.ID); len(yielded) == 449 {
			break
		}
	}
	slices.Reverse(yielded)
	assert.Equal(t, ids[1:], yielded)
	var failures []error
	for _, err := range r.All(t.Context(), store.Filter{Queue: "no such name"}) {
		failures = append(failures, err)
	}
	require.Len(t, failures, 1)
	requireInvalid(t, failures[0], "queue")
}
