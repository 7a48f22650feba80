package store_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/testdb/proxy"
	"github.com/signal-spindle/spindle/store"
)

var cancelEverything = store.Decision{Action: store.ActionCancel, All: true}

// keepLocked writes to signals in a transaction, which stays open until unlock.
func (r *rig) keepLocked(ids ...string) (unlock func()) {
	r.t.Helper()
	ctx, session := begin(r.t)
	require.NoError(r.t, second(r.signals().UpdateMany(ctx, bson.M{"_id": bson.M{"$in": ids}}, bson.M{"$set": bson.M{"beat": 1}})))
	return func() { assert.NoError(r.t, session.AbortTransaction(ctx)) }
}

func TestABulkActionShowsProgress(t *testing.T) {
	t.Parallel()
	r := open(t)
	r.submitN(2100, plain)
	var shown []int
	d := cancelEverything
	d.OnProgress = func(done store.Summary) {
		assert.LessOrEqual(t, done.Changed, r.count(bson.M{"phase": store.Cancelled}))
		shown = append(shown, done.Changed)
	}
	r.act(d)
	require.GreaterOrEqual(t, len(shown), 3)
	assert.LessOrEqual(t, shown[0], 1000)
	assert.Equal(t, 2100, shown[len(shown)-1])
}

func TestAnInterruptedActionCountsAllThatItChanged(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		signals int
		damaged bool
		atWrite int32
	}{"in batches": {2500, false, 6}, "one by one": {500, true, 100}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := open(t)
			ids := r.submitN(tc.signals, plain)
			if tc.damaged {
				r.set(bson.M{"history": "damaged"}, ids...)
			}
			operator, link := r.throughProxy()
			link.Delay(10 * time.Millisecond)
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			var writes atomic.Int32
			link.Set(proxy.Trap{
				Request: func(command []byte) bool { return writesSignals(command) && writes.Add(1) == tc.atWrite },
				Spring:  func([]byte) bool { interrupt(); return true },
			})
			report, err := operator.Act(ctx, cancelEverything)
			require.ErrorIs(t, err, context.Canceled)
			assert.Equal(t, r.count(bson.M{"phase": store.Cancelled}), report.Changed)
			assert.Positive(t, report.Changed)
			assert.Less(t, report.Changed, tc.signals)
			assert.Zero(t, report.Unconfirmed)
		})
	}
}

func TestAnActionCountsAWriteThatGotNoAnswer(t *testing.T) {
	t.Parallel()
	r := open(t)
	r.submitN(10, plain) // too few for a batch
	operator, link := r.unretried(byURI)
	lost := link.DropReply(writesSignals)
	report, err := operator.Act(t.Context(), cancelEverything)
	requireLost(t, lost)
	require.Error(t, err)
	assert.Positive(t, report.Unconfirmed)
	cancelled := r.count(bson.M{"phase": store.Cancelled})
	assert.Less(t, report.Changed, cancelled)
	assert.GreaterOrEqual(t, report.Changed+report.Unconfirmed, cancelled)
}

func TestLockedSignalsDoNotStopABulkAction(t *testing.T) {
	t.Parallel()
	r := open(t)
	ids := r.submitN(1100, plain)
	locked := ids[1060:] // in the first page
	unlock := r.keepLocked(locked...)
	report, err := r.Act(t.Context(), cancelEverything)
	require.ErrorIs(t, err, store.ErrSignalLocked)
	assert.True(t, store.Retryable(err))
	assert.Equal(t, store.Summary{Changed: 1060, Skipped: 40, Reasons: []store.SkipReason{{Reason: store.ErrSignalLocked.Error(), Count: 40}}}, report.Summary)
	assert.Zero(t, report.Unconfirmed)
	unlock()
	assert.ElementsMatch(t, locked, r.listIDs(inPhases(store.Pending)))
}

func TestABulkActionComesBackToASignalThatWasLocked(t *testing.T) {
	t.Parallel()
	for _, action := range []store.Action{store.ActionCancel, store.ActionMarkDone} { // the second has a transaction of its own
		t.Run(string(action), func(t *testing.T) {
			r := open(t)
			r.inReview(fingerprinted(1))
			unlock := sync.OnceFunc(r.keepLocked(r.inReview(fingerprinted(2)).ID))
			var shown []int
			report := r.act(store.Decision{Action: action, Filter: store.Filter{Review: true}, OnProgress: func(done store.Summary) {
				shown = append(shown, done.Changed)
				unlock()
			}})
			assert.Less(t, shown[0], 2)
			assert.Equal(t, []int{2, 0, 0}, []int{report.Changed, report.Skipped, report.Unconfirmed})
			assert.Empty(t, r.listIDs(store.Filter{Review: true}))
		})
	}
}

func TestCancellingAPredecessorWaitsForItsLockedSuccessor(t *testing.T) {
	t.Parallel()
	r, req := open(t), store.Request{Fingerprint: "f", RunAgain: true}
	predecessor := r.inReview(req).ID
	successor := r.submit(req).ID
	require.Equal(t, store.Waiting, r.get(successor).Phase)
	unlock := r.keepLocked(successor)
	afterFirstPage := sync.OnceFunc(func() {
		assert.True(t, r.get(predecessor).RequiresManualReview)
		unlock()
	})
	report := r.act(store.Decision{Action: store.ActionCancel, All: true, WithReviews: true, OnProgress: func(store.Summary) { afterFirstPage() }})
	assert.Equal(t, map[store.Phase]int{store.Waiting: 1, store.Timeout: 1}, report.Phases)
}

func TestAWriteThatWasGivenUpButStoredCountsAsAChange(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"abandoned", "timed out"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			r := open(t)
			id := r.failed(store.Request{}).ID
			operator, link := r.throughProxy()
			link.Set(proxy.Trap{
				Request: writesSignals,
				Reply:   func([]byte) bool { return true },
				Spring:  func([]byte) bool { <-t.Context().Done(); return false },
			})
			if how == "abandoned" { // as it is when its kill gets no answer
				link.Set(proxy.Trap{Request: proxy.Command("killSessions"), Spring: func([]byte) bool { return false }})
			}
			report := operator.act(store.Decision{Action: store.ActionRetry, All: true})
			assert.Equal(t, []int{1, 0, 0}, []int{report.Changed, report.Skipped, report.Unconfirmed})
			assert.Equal(t, map[store.Phase]int{store.Failed: 1}, report.Phases)
			assert.Len(t, r.get(id).Actions, 1)
		})
	}
}

func TestAnOperatorActsDuringAStorm(t *testing.T) {
	t.Parallel()
	req := store.Request{Fingerprint: "storm"}
	inReview := func(r *rig) string { return r.inReview(req).ID }
	for action, arrange := range map[store.Action]func(*rig) string{
		store.ActionRetry: inReview, store.ActionCancel: inReview, store.ActionMarkDone: inReview,
		store.ActionReclaim: func(r *rig) string {
			c := r.spinning(store.Request{Fingerprint: req.Fingerprint, MaxAttempts: 1})
			r.abandon(c)
			return c.Signal.ID
		},
	} {
		t.Run(string(action), func(t *testing.T) {
			r := open(t)
			id := arrange(r)
			operator, link := r.throughProxy()
			link.Delay(10 * time.Millisecond)
			ctx, calm := context.WithTimeout(t.Context(), patience)
			var storm sync.WaitGroup
			defer storm.Wait()
			defer calm()
			for range 4 {
				storm.Go(func() {
					for ctx.Err() == nil {
						_, _ = r.Submit(ctx, req) // the last one is cut short
					}
				})
			}
			r.until("the storm is under way", func() bool { return r.get(id).Deduplication.OccurrenceCount > 20 })
			assert.Equal(t, 1, operator.act(store.Decision{Action: action, Filter: store.Filter{IDs: []string{id}}, Rerun: true}).Changed)
			assert.NoError(t, ctx.Err(), "the storm was still on")
		})
	}
}

func TestAPredecessorIsNotCancelledWhileItsSuccessorStaysLocked(t *testing.T) {
	t.Parallel()
	r, req := open(t, impatient), store.Request{Fingerprint: "f", RunAgain: true}
	predecessor := r.inReview(req).ID
	unlock := r.keepLocked(r.submit(req).ID)
	require.Error(t, second(r.Act(t.Context(), store.Decision{Action: store.ActionCancel, All: true, WithReviews: true})))
	assert.True(t, r.get(predecessor).RequiresManualReview)
	unlock()
}

func TestAWriteThatWasNeverStoppedStaysInDoubt(t *testing.T) {
	t.Parallel()
	r := open(t)
	r.keepLocked(r.inReview(store.Request{}).ID)
	operator, link := r.throughProxy()
	link.Set(proxy.Trap{Request: proxy.Command("killSessions"), Spring: func([]byte) bool { return false }})
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	rounds := 0
	report, err := operator.Act(ctx, store.Decision{Action: store.ActionRetry, Rerun: true, Filter: store.Filter{Review: true}, OnProgress: func(store.Summary) {
		if rounds++; rounds == 2 { // the second write has been stopped, and the first still waits
			stop()
		}
	}})
	require.Error(t, err)
	assert.Equal(t, []int{0, 0, 1}, []int{report.Changed, report.Skipped, report.Unconfirmed})
}

func TestAnActionOnAWorkerReachesWhatItReleasesMeanwhile(t *testing.T) {
	t.Parallel()
	r := open(t)
	oldest := r.claimed(store.Request{})
	r.submitN(1100, plain)
	r.claimAll(store.ClaimRequest{Max: 256})
	operator, tap := r.tapped()
	tap.before(func(command bson.Raw) bool {
		index, _ := command.Lookup("hint").StringValueOK()
		if index == schema.ByID { // the ids of the first page have been merged
			r.release(oldest)
		}
		return index == schema.ByID
	})
	report := operator.act(store.Decision{Action: store.ActionCancel, Filter: store.Filter{Worker: "w"}})
	assert.Equal(t, 1101, report.Changed)
	assert.Equal(t, store.Cancelled, r.get(oldest.Signal.ID).Phase)
}
