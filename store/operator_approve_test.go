package store_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/store"
)

func gated(req store.Request) store.Request {
	req.NeedsApproval = true
	return req
}

func (r *rig) approve(id string) store.Signal {
	r.t.Helper()
	signal, err := r.Approve(r.t.Context(), id)
	require.NoError(r.t, err)
	return signal
}

func TestNothingRunsBeforeItsApproval(t *testing.T) {
	t.Parallel()
	r := open(t)
	id := r.submit(gated(store.Request{Target: "db-1"})).ID
	r.sweep()
	r.nothingToClaim()
	assert.Equal(t, []store.Prerequisite{store.ForApproval}, r.get(id).WaitingFor)
	r.complete(r.spinning(store.Request{Target: "db-1"})) // the waiter holds no target
	_, err := r.Retry(t.Context(), id)
	require.ErrorIs(t, err, store.ErrWrongPhase)

	r.act(store.Decision{Action: store.ActionApprove, Filter: store.Filter{IDs: []string{id}}, Actor: "on-call", Reason: "$checked"})
	approved := r.get(id)
	require.Len(t, approved.Actions, 1)
	assert.Equal(t, store.ActionRecord{Action: store.ActionApprove, Actor: "on-call", Reason: "$checked", At: approved.ApprovedAt}, approved.Actions[0])
	assert.Equal(t, approved.ApprovedAt, approved.RunAt, "the wait for a person is not the queue's lag")
	assert.Empty(t, approved.WaitingFor)
	assert.Equal(t, id, r.next().Signal.ID)
	_, err = r.Approve(t.Context(), id)
	require.ErrorIs(t, err, store.ErrWrongPhase)
}

func TestApprovalCutsNoDelayShortAndStopsNoExpiry(t *testing.T) {
	t.Parallel()
	r := open(t)
	delayed := r.get(r.submit(gated(store.Request{Delay: time.Hour})).ID)
	assert.Equal(t, delayed.RunAt, r.approve(delayed.ID).RunAt)

	late := r.submit(gated(store.Request{StartWithin: time.Hour})).ID
	r.set(bson.M{"startBy": ago(time.Second)}, late)
	r.sweep()
	assert.Equal(t, store.CancelExpired, r.get(late).CancelReason)
	r.nothingToClaim()
}

func TestARetryAsksAgainOnlyForAnApprovalThatWasNeverGiven(t *testing.T) {
	t.Parallel()
	r := open(t)
	ids := r.submitN(40, func(i int) store.Request { return gated(fingerprinted(i)) })
	assert.Equal(t, 20, r.act(store.Decision{Action: store.ActionApprove, Filter: store.Filter{IDs: ids[:20]}}).Changed)
	assert.Equal(t, 40, r.act(store.Decision{Action: store.ActionCancel, All: true}).Changed)
	_, err := r.Approve(t.Context(), ids[39])
	require.ErrorIs(t, err, store.ErrWrongPhase, "it was rejected")

	assert.Equal(t, 40, r.act(store.Decision{Action: store.ActionRetry, All: true}).Changed)
	assert.ElementsMatch(t, ids[20:], r.listIDs(store.Filter{AwaitingApproval: true}))
	assert.ElementsMatch(t, ids[:20], idsOf(r.claimAll(store.ClaimRequest{})))
}

func TestOneOfAnApprovalAndARejectionWins(t *testing.T) {
	t.Parallel()
	r := open(t)
	actions := []store.Action{store.ActionApprove, store.ActionCancel}
	for _, id := range r.submitN(30, func(int) store.Request { return gated(store.Request{}) }) {
		seen := []store.Sighting{r.get(id).Sighting()}
		changed := together(2, func(i int) int {
			report, err := r.Act(t.Context(), store.Decision{Action: actions[i], Seen: seen})
			assert.NoError(t, err)
			return report.Changed
		})
		require.Equal(t, 1, changed[0]+changed[1])
		signal, winner := r.get(id), changed[1]
		require.Len(t, signal.Actions, 1)
		assert.Equal(t, actions[winner], signal.Actions[0].Action)
		assert.Equal(t, []store.Phase{store.Pending, store.Cancelled}[winner], signal.Phase)
	}
}

func TestASuccessorWaitsForBothItsApprovalAndItsPredecessor(t *testing.T) {
	t.Parallel()
	for name, free := range map[string]func(r *rig, first *store.Claim, next string){
		"approved first": func(r *rig, first *store.Claim, next string) {
			assert.Equal(r.t, []store.Prerequisite{store.ForPredecessor}, r.approve(next).WaitingFor)
			assert.False(r.t, r.get(next).Allows(store.ActionApprove))
			r.nothingToClaim()
			r.complete(first)
		},
		"approved last": func(r *rig, first *store.Claim, next string) {
			r.complete(first)
			assert.Equal(r.t, []store.Prerequisite{store.ForApproval}, r.get(next).WaitingFor)
			r.nothingToClaim()
			r.approve(next)
		},
		"both at once": func(r *rig, first *store.Claim, next string) {
			for _, err := range together(2, func(i int) (err error) {
				if i == 0 {
					return r.Complete(r.t.Context(), first)
				}
				_, err = r.Approve(r.t.Context(), next)
				return err
			}) {
				require.NoError(r.t, err)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := open(t)
			for range 10 {
				first := r.spinning(again(1))
				next := r.submit(gated(again(2))).ID
				assert.Equal(t, next, r.submit(again(3)).ID)
				free(r, first, next)
				claim := r.next()
				assert.Equal(t, next, claim.Signal.ID)
				assert.JSONEq(t, "2", string(claim.Signal.Payload), "what runs is what was shown for approval")
				r.complete(r.ack(claim))
			}
		})
	}
}

func TestARequestIsNotCountedInASignalThatNeededNoApproval(t *testing.T) {
	t.Parallel()
	r := open(t)
	free, needy := store.Request{Fingerprint: "f"}, gated(store.Request{Fingerprint: "f"})
	keyed := needy
	keyed.IdempotencyKey = "k"

	results, err := r.SubmitBatch(t.Context(), []store.Request{free, needy, free, {}})
	require.ErrorIs(t, err, store.ErrActiveTwin)
	assert.False(t, store.Retryable(err))
	assert.Equal(t, []bool{true, false, true, true}, pluck(results, func(res store.Result) bool { return res.ID != "" }))
	for _, req := range []store.Request{needy, keyed} {
		_, err = r.Submit(t.Context(), req)
		require.ErrorIs(t, err, store.ErrActiveTwin)
	}
	batch, err := r.NewBatch([]store.Request{needy, keyed, free})
	require.NoError(t, err)
	batched, err := batch.Submit(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []bool{true, true, false}, pluck(batched, func(res store.Result) bool { return res.Refusal != nil }))
	assert.EqualValues(t, 3, r.get(results[0].ID).Deduplication.OccurrenceCount)

	r.cancel(results[0].ID)
	waiter := r.submit(keyed)
	assert.False(t, waiter.Duplicate, "a refused request leaves no key")
	assert.Equal(t, waiter.ID, r.submit(needy).ID)
	assert.Equal(t, waiter.ID, r.submit(free).ID)
	assert.Equal(t, store.Waiting, r.get(waiter.ID).Phase, "a duplicate is no way round the approval")
}

func TestApprovalsAreCountedByQueue(t *testing.T) {
	t.Parallel()
	r := open(t)
	ids := r.submitN(4, func(i int) store.Request { return gated(store.Request{Queue: []string{"b", "a"}[i%2], Group: "$g"}) })
	r.submit(store.Request{Queue: "c"})
	r.approve(ids[2])
	r.cancel(ids[0])
	retried := r.retry(ids[0])

	queues, err := r.Approvals(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []store.ApprovalStats{
		{Queue: "a", Awaiting: 2, OldestAt: r.get(ids[1]).CreatedAt},
		{Queue: "b", Awaiting: 1, OldestAt: retried.Actions[1].At},
	}, queues)
	assert.ElementsMatch(t, ids, r.listIDs(store.Filter{Group: "$g"}))
	assert.Equal(t, []string{ids[0]}, r.listIDs(store.Filter{Group: "$g", Queue: "b", AwaitingApproval: true}))
}
