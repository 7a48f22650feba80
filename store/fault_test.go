package store_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/internal/testdb/proxy"
	"github.com/signal-spindle/spindle/store"
)

// throughProxy opens a store on r's database behind a link that the test can break.
func (r *rig) throughProxy(opts ...option) (*rig, *testdb.Link) {
	r.t.Helper()
	link := testdb.Proxy(r.t)
	return r.another(append(opts, onURI(link.URI()))...), link
}

// unretried is throughProxy with a driver that does not try a write again, so
// that one lost reply reaches the store.
func (r *rig) unretried(open opener, opts ...option) (*rig, *testdb.Link) {
	r.t.Helper()
	link := testdb.Proxy(r.t)
	return open(r, link.URI(), options.Client().SetRetryWrites(false), opts...), link
}

func requireLost(t *testing.T, reply <-chan struct{}) {
	t.Helper()
	select {
	case <-reply:
	case <-time.After(patience):
		require.Fail(t, "no reply was lost")
	}
}

func TestARepeatAfterALostReplySucceedsAndCountsOnce(t *testing.T) {
	t.Parallel()
	r, link := open(t).unretried(byURI)
	ctx := t.Context()
	for i, tc := range []struct {
		name             string
		write            func(*store.Claim) error
		phase            store.Phase
		attempt, history int
	}{
		{"acknowledge", func(c *store.Claim) error { _, err := r.Acknowledge(ctx, c, time.Minute); return err }, store.Processing, 1, 0},
		{"heartbeat", func(c *store.Claim) error { _, err := r.Heartbeat(ctx, c); return err }, store.Processing, 1, 0},
		{"complete", func(c *store.Claim) error { return r.Complete(ctx, c) }, store.Completed, 1, 0},
		{"fail", func(c *store.Claim) error { _, err := r.Fail(ctx, c, forGood); return err }, store.Failed, 1, 1},
		{"release", func(c *store.Claim) error { _, err := r.Release(ctx, c, ""); return err }, store.Pending, 0, 1},
	} {
		c := r.claimed(store.Request{})
		if i > 0 {
			r.ack(c)
		}
		lost := link.DropReply(writesSignals)
		require.Error(t, tc.write(c), tc.name)
		requireLost(t, lost)
		require.NoError(t, tc.write(c), tc.name)
		require.NoError(t, tc.write(c), tc.name)
		signal := r.get(c.Signal.ID)
		assert.Equal(t, tc.phase, signal.Phase, tc.name)
		assert.Equal(t, tc.attempt, signal.Attempt, tc.name)
		assert.Len(t, signal.History, tc.history, tc.name)
	}
	assert.Equal(t, store.Rate{Ended: 3}, r.rate())
}

func TestAnEndingCanBeRepeatedAfterTheSignalHasMovedOn(t *testing.T) {
	t.Parallel()
	r := open(t)
	first := r.spinning(store.Request{})
	r.fail(first, store.Failure{})
	r.set(bson.M{"runAt": ago(time.Second)}, first.Signal.ID)
	r.ack(r.next())
	before := r.stored(first.Signal.ID)
	assert.Equal(t, store.Pending, r.fail(first, store.Failure{}))
	assert.Equal(t, before, r.stored(first.Signal.ID))
}

func TestALostReplyDoesNotDoubleASubmissionOrAStrike(t *testing.T) {
	t.Parallel()
	r, link := open(t).throughProxy()
	for _, want := range []struct {
		fingerprint string
		count       int64
	}{{"f", 1}, {"f", 2}, {"", 1}} {
		lost := link.DropReply(writesSignals)
		result := r.submit(store.Request{Fingerprint: want.fingerprint})
		requireLost(t, lost)
		assert.Equal(t, want.count, result.OccurrenceCount)
		assert.Equal(t, want.count > 1, result.Duplicate)
	}
	assert.Equal(t, 2, r.count(bson.M{}))

	for _, want := range []store.Phase{store.Failed, store.Failed, store.Blocked} {
		c := r.spinning(store.Request{Queue: "other", Fingerprint: "f"})
		lost := link.DropReply(proxy.Command("commitTransaction"))
		assert.Equal(t, want, r.fail(c, forGood))
		requireLost(t, lost)
	}
}

// loseOutcome hides the outcome of the next batch write from the store. The driver
// repeats a commit whatever it is told, so there the link stays dead until restored.
func loseOutcome(link *testdb.Link, inTransaction bool) (lost <-chan struct{}) {
	if !inTransaction {
		return link.DropReply(writesSignals)
	}
	cut := make(chan struct{})
	link.Set(proxy.Trap{
		Request: proxy.Command("commitTransaction"),
		Reply:   func([]byte) bool { return true },
		Spring: func([]byte) bool {
			link.Cut()
			close(cut)
			return false
		},
	})
	return cut
}

func impatient(c *store.Config) { c.OpTimeout = 3 * time.Second }

func TestOrphansAreReleasedAfterAClaimWhoseReplyWasLost(t *testing.T) {
	onEitherClient(t, func(t *testing.T, open opener, transactions bool) {
		for _, n := range []int{1, 20} {
			r := unopened(t).another()
			worker, link := r.unretried(open, impatient)
			r.submitN(n, func(i int) store.Request { return store.Request{AtMostOnce: i%2 == 1} })
			lost := loseOutcome(link, transactions && n > 1)
			claims, err := worker.Claim(t.Context(), store.ClaimRequest{Queue: queue, Worker: "w", Max: n, Acknowledge: true})
			requireLost(t, lost)
			require.Error(t, err)
			require.Empty(t, claims)
			link.Restore()
			r.until("all are back, at no cost", func() bool {
				return r.count(bson.M{"phase": store.Pending, "fence": 1, "attempt": 0}) == n
			})
		}
	})
}

// Inside a transaction, a lost reply means that nothing was claimed. Through
// a mongos there is none, so the first claims are made and then released.
func TestABatchWhoseWriteLostItsReplyIsClaimedOnce(t *testing.T) {
	t.Parallel()
	r := open(t)
	worker, link := r.throughProxy()
	ids := r.submitN(20, plain)
	lost := link.DropReply(writesSignals)
	var claims []*store.Claim
	r.until("all are claimed", func() bool {
		more, _ := worker.Claim(t.Context(), store.ClaimRequest{Queue: queue, Worker: "w", Max: len(ids), Acknowledge: true})
		claims = append(claims, more...)
		return len(claims) >= len(ids)
	})
	requireLost(t, lost)
	assert.ElementsMatch(t, ids, idsOf(claims))
	fence := 1
	if r.routed() {
		fence = 2
	}
	assert.Equal(t, len(ids), r.count(bson.M{"phase": store.Processing, "fence": fence, "attempt": 1}))
}

func TestABatchOfCompletionsWhoseReplyWasLostCountsOnce(t *testing.T) {
	onEitherClient(t, func(t *testing.T, open opener, transactions bool) {
		const n = 64
		r, link := unopened(t).unretried(open, impatient)
		r.submitN(4*n, fingerprinted)
		// Whether completions form a batch is up to the scheduler, so it may take another try.
		lost, completed := loseOutcome(link, transactions), 0
		for sprung := false; !sprung; completed += n {
			require.Less(t, completed, 4*n, "no reply was lost")
			claims := r.another().claim(store.ClaimRequest{Max: n, Acknowledge: true})
			errs := together(n, func(i int) error { return r.Complete(t.Context(), claims[i]) })
			select {
			case <-lost:
				sprung = true
				require.Error(t, errors.Join(errs...))
			default:
			}
			link.Restore()
			r.until("the repeats succeed", func() bool {
				return errors.Join(together(n, func(i int) error { return r.Complete(t.Context(), claims[i]) })...) == nil
			})
		}
		assert.Equal(t, completed, r.count(bson.M{"phase": store.Completed, "attempt": 1}))
		assert.Equal(t, store.Rate{Ended: int64(completed)}, r.rate())
	})
}

func TestAClaimInFlightOutlivesItsContext(t *testing.T) {
	t.Parallel()
	r, tap := unopened(t).tapped()
	id := r.submit(store.Request{}).ID
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	tap.beforeWrite(cancel)
	claims, err := r.Claim(ctx, store.ClaimRequest{Queue: queue, Worker: "w"})
	require.NoError(t, err)
	assert.Equal(t, []string{id}, idsOf(claims))
}

func TestEveryCallHasADeadlineOfItsOwn(t *testing.T) {
	t.Parallel()
	direct, ctx := open(t), t.Context()
	c := direct.spinning(store.Request{})
	r, link := direct.throughProxy(func(c *store.Config) { c.OpTimeout = 2 * time.Second })
	calls := []func() error{
		func() error { return r.Ping(ctx) },
		func() error { return r.Complete(ctx, c) },
		func() error { return second(r.Submit(ctx, store.Request{})) },
		func() error { return second(r.SubmitBatch(ctx, make([]store.Request, 2))) },
		func() error { return second(r.Claim(ctx, store.ClaimRequest{Queue: queue, Worker: "w"})) },
		func() error { return second(r.Acknowledge(ctx, c, time.Minute)) },
		func() error { return second(r.Heartbeat(ctx, c)) },
		func() error { return second(r.Release(ctx, c, "")) },
		func() error { return second(r.Sweep(ctx, window)) },
		func() error { return second(r.Stats(ctx)) },
		func() error { return second(r.Cancel(ctx, c.Signal.ID)) },
		func() error { return second(r.List(ctx, store.Filter{}, "", 0)) },
		func() error { return second(r.Lock(ctx, "l", 0)) },
	}
	link.Cut()
	for i, err := range together(len(calls), func(i int) error { return calls[i]() }) {
		require.Error(t, err, "call %d", i)
		assert.NotErrorIs(t, err, store.ErrClaimLost, "call %d", i)
		assert.NotErrorIs(t, err, store.ErrLockHeld, "call %d", i)
	}
	link.Restore()
	r.until("the result is stored", func() bool { return r.Complete(ctx, c) == nil })
}

func second[T any](_ T, err error) error { return err }
