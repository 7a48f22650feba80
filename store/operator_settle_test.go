package store_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/store"
)

func about(action store.Action, id string) store.Decision {
	return store.Decision{Action: action, Filter: store.Filter{IDs: []string{id}}, Rerun: true}
}

func TestMarkingDoneHasTheEffectsOfASuccess(t *testing.T) {
	t.Parallel()
	r := open(t)
	req := store.Request{Fingerprint: "f", Cooldown: time.Hour}
	failed := r.failed(req)
	id := r.inReview(req).ID
	report := r.act(store.Decision{Action: store.ActionMarkDone, Filter: store.Filter{Queue: queue}})
	assert.Equal(t, map[store.Phase]int{store.Timeout: 1}, report.Phases)
	assert.Equal(t, 1, report.AtMostOnce)
	assert.Equal(t, []store.Phase{store.Failed, store.Completed}, r.phases(failed.ID, id))
	assert.False(t, r.get(id).RequiresManualReview)
	assert.Equal(t, id, r.submit(req).ID, "its cooldown has begun")

	r.set(bson.M{"finishedAt": ago(2 * time.Hour)}, id)
	r.failed(req)
	assert.Equal(t, store.Failed, r.failed(req).Phase, "the failure before it no longer counts")
}

func TestAnOperatorReclaimsOnlyWhatIsSilent(t *testing.T) {
	t.Parallel()
	r := open(t)
	c := r.spinning(store.Request{Target: "t", AtMostOnce: true})
	require.NoError(t, second(r.Acknowledge(t.Context(), c, 24*time.Hour)))
	waiter := r.submit(store.Request{Target: "t"}).ID
	r.nothingToClaim()

	reclaim := about(store.ActionReclaim, c.Signal.ID)
	r.set(bson.M{"claimedAt": ago(window - time.Minute)}, c.Signal.ID)
	for _, reclaim.DryRun = range []bool{true, false} {
		require.ErrorContains(t, r.act(reclaim).Refusal, "heard from")
	}
	r.set(bson.M{"claimedAt": ago(window + time.Second)}, c.Signal.ID)
	require.Empty(t, r.sweep())

	operator, tap := r.tapped()
	tap.beforeWrite(func() { r.heartbeat(c) })
	require.ErrorContains(t, operator.act(reclaim).Refusal, "heard from")

	r.set(bson.M{"claimedAt": ago(window + time.Second)}, c.Signal.ID)
	require.Equal(t, 1, r.act(reclaim).Changed)
	signal := r.get(c.Signal.ID)
	assert.True(t, signal.RequiresManualReview)
	assert.Equal(t, store.OutcomeReclaimed, signal.History[0].Outcome)
	assert.Equal(t, store.ActionReclaim, signal.Actions[0].Action)
	require.ErrorIs(t, r.Complete(t.Context(), c), store.ErrClaimLost)
	assert.Equal(t, waiter, r.next().Signal.ID)
	assert.Equal(t, store.Rate{Ended: 1, Reclaimed: 1}, r.rate())
}

func TestEachActionLeavesWhoAndWhy(t *testing.T) {
	t.Parallel()
	r := open(t)
	id := r.submit(store.Request{}).ID
	for i := range 22 {
		d := about([]store.Action{store.ActionCancel, store.ActionRetry}[i%2], id)
		d.Actor, d.Reason = "$actor", "$set"
		r.act(d)
	}
	actions := r.get(id).Actions
	require.Len(t, actions, 20)
	assert.Equal(t, store.ActionRecord{Action: store.ActionRetry, Actor: "$actor", Reason: "$set", At: actions[19].At}, actions[19])
	assert.WithinDuration(t, time.Now(), actions[19].At, patience)

	r.set(bson.M{"actions": "damaged"}, id)
	assert.Equal(t, store.Cancelled, r.cancel(id).Phase)
}

func TestAnActionUnderWayNeverReachesALaterSpinOrReview(t *testing.T) {
	t.Parallel()
	rerun := func(r *rig, id string) *store.Claim {
		r.retry(id)
		return r.ack(r.next())
	}
	for name, tc := range map[string]struct {
		action    store.Action
		meanwhile func(r *rig, id string)
	}{
		"retry, of the next review":     {store.ActionRetry, func(r *rig, id string) { r.release(rerun(r, id)) }},
		"retry, of the next failure":    {store.ActionRetry, func(r *rig, id string) { r.fail(rerun(r, id), forGood) }},
		"retry, of what was cancelled":  {store.ActionRetry, func(r *rig, id string) { r.cancel(id) }},
		"cancel, of the next review":    {store.ActionCancel, func(r *rig, id string) { r.release(rerun(r, id)) }},
		"cancel, of a colleague's run":  {store.ActionCancel, func(r *rig, id string) { rerun(r, id) }},
		"mark-done, of the next review": {store.ActionMarkDone, func(r *rig, id string) { r.release(rerun(r, id)) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := open(t)
			operator, tap := r.tapped()
			id := r.inReview(store.Request{}).ID
			var left store.Signal
			tap.beforeWrite(func() {
				tc.meanwhile(r, id)
				left = r.get(id)
			})
			require.ErrorIs(t, operator.act(about(tc.action, id)).Refusal, store.ErrChanged)
			assert.Equal(t, left, r.get(id))
		})
	}
}

func TestAConfirmedActionTouchesOnlyWhatWasCounted(t *testing.T) {
	t.Parallel()
	r := open(t)
	counted := r.failed(store.Request{}).ID
	foretold := r.act(store.Decision{Action: store.ActionRetry, Filter: store.Filter{Phases: []store.Phase{store.Failed}}, DryRun: true})
	later := r.failed(store.Request{}).ID
	r.act(store.Decision{Action: store.ActionRetry, Seen: foretold.Counted})
	assert.Equal(t, []store.Phase{store.Pending, store.Failed}, r.phases(counted, later))
}

func TestWhatNeverBeganNeedsNoReview(t *testing.T) {
	t.Parallel()
	r := open(t)
	c := r.spinning(store.Request{AtMostOnce: true, MaxAttempts: 1})
	for range 2 {
		phase, err := r.ReleaseUnstarted(t.Context(), c, "no such file")
		require.NoError(t, err)
		assert.Equal(t, store.Pending, phase)
	}
	signal := r.get(c.Signal.ID)
	assert.Zero(t, signal.Attempt)
	assert.Zero(t, signal.History[0].Number)

	c = r.next()
	r.cancel(c.Signal.ID)
	require.ErrorIs(t, second(r.Acknowledge(t.Context(), c, time.Minute)), store.ErrCancelled)
	signal = r.get(c.Signal.ID)
	assert.Equal(t, store.Cancelled, signal.Phase)
	assert.False(t, signal.RequiresManualReview)
}
