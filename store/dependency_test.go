package store_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/store"
)

func after(names ...string) store.Request { return store.Request{After: names} }

func (r *rig) submitLinked(reqs ...store.Request) []string {
	r.t.Helper()
	return r.submitN(len(reqs), func(i int) store.Request { return reqs[i] })
}

// settled waits for what the store may still be telling dependents in the background.
func (r *rig) settled() {
	r.t.Helper()
	r.until("no signal is unsettled", func() bool { return r.count(bson.M{"unsettled": true}) == 0 })
}

func (r *rig) settledPhases(ids ...string) []store.Phase {
	r.t.Helper()
	r.settled()
	return pluck(ids, func(id string) store.Phase { return r.get(id).Phase })
}

// only requires that this signal is all that there is to claim, and begins its spin.
func (r *rig) only(id string) *store.Claim {
	r.t.Helper()
	r.settled()
	claims := r.claimAll(store.ClaimRequest{Max: 10})
	require.Equal(r.t, []string{id}, idsOf(claims))
	return r.ack(claims[0])
}

func (r *rig) inputs(id string) (inputs []store.Input) {
	r.t.Helper()
	for input, err := range r.Inputs(r.t.Context(), id) {
		require.NoError(r.t, err)
		inputs = append(inputs, input)
	}
	return inputs
}

func withOutput(c *store.Claim, output string) *store.Claim {
	c.SetOutput(json.RawMessage(output))
	return c
}

func TestAChainRunsInOrderAndPassesOutputsOn(t *testing.T) {
	t.Parallel()
	r := open(t)
	ids := r.submitLinked(store.Chain(store.Request{Kind: "charge", Ref: "$charge"}, store.Request{}, store.Request{})...)
	assert.Equal(t, []store.Prerequisite{store.ForDependencies}, r.get(ids[1]).WaitingFor)
	_, err := r.Retry(t.Context(), ids[1])
	require.ErrorIs(t, err, store.ErrWrongPhase)
	r.sweep()

	r.complete(withOutput(r.only(ids[0]), `{"receipt": 7}`))
	second := r.only(ids[1])
	assert.Equal(t, store.Dependencies{Total: 1}, second.Signal.Dependencies)
	assert.False(t, second.Signal.RunAt.Before(r.get(ids[0]).StartedAt), "the wait for other work is not the queue's lag")
	assert.Equal(t, []store.Input{{ID: ids[0], Ref: "$charge", Kind: "charge", Phase: store.Completed, Output: json.RawMessage(`{"receipt": 7}`)}}, r.inputs(ids[1]))
	r.complete(second)
	r.complete(r.only(ids[2]))

	assert.Empty(t, r.inputs(ids[0]))
	for _, err := range r.Inputs(t.Context(), "unknown") {
		require.ErrorIs(t, err, store.ErrNotFound)
		return
	}
	t.Fatal("an unknown id gave no error")
}

func TestAJoinWaitsForAllAndReadsThemInOrder(t *testing.T) {
	t.Parallel()
	r := open(t)
	const n = 1200 // more than one transaction tells of
	root := r.spinning(store.Request{})
	reqs, join := make([]store.Request, n), store.Request{}
	for i := range reqs {
		reqs[i] = store.Request{Ref: fmt.Sprint(i), After: []string{root.Signal.ID}, Payload: fmt.Append(nil, i)}
		join.After = append(join.After, reqs[i].Ref)
	}
	id := r.submitLinked(append(reqs, join)...)[n]
	r.nothingToClaim()
	r.complete(root) // whose claim knows of no dependent
	r.settled()

	claims := r.claimAll(store.ClaimRequest{Max: n, Acknowledge: true})
	require.Len(t, claims, n)
	for _, c := range claims {
		c.SetOutput(c.Signal.Payload)
	}
	rival := r.another()
	together(2, func(i int) string { return []*rig{r, rival}[i].complete(claims[1+i*n/2 : (i+1)*n/2]...) })
	r.complete(claims[0])
	r.sweep()
	r.settled()
	assert.Equal(t, store.Dependencies{Total: n, Unfinished: 1}, r.get(id).Dependencies)
	r.nothingToClaim()
	r.complete(claims[n/2])
	r.only(id)
	assert.Equal(t, join.After, pluck(r.inputs(id), func(input store.Input) string { return string(input.Output) }))
}

func TestEveryEndingReachesTheDependents(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		req  store.Request
		end  func(r *rig, c *store.Claim)
		want store.Phase
	}{
		"completion": {end: func(r *rig, c *store.Claim) { r.complete(c) }, want: store.Pending},
		"failure":    {end: func(r *rig, c *store.Claim) { r.fail(c, forGood) }, want: store.Cancelled},
		"backoff":    {end: func(r *rig, c *store.Claim) { r.fail(c, store.Failure{}) }, want: store.Waiting},
		"reclaim":    {store.Request{MaxAttempts: 1}, func(r *rig, c *store.Claim) { r.reclaim(c) }, store.Cancelled},
		"cancel":     {end: func(r *rig, c *store.Claim) { r.release(c); r.cancel(c.Signal.ID) }, want: store.Cancelled},
		"review":     {store.Request{AtMostOnce: true}, func(r *rig, c *store.Claim) { r.release(c) }, store.Waiting},
		"review, cancelled": {store.Request{AtMostOnce: true}, func(r *rig, c *store.Claim) {
			r.release(c)
			r.cancel(c.Signal.ID)
		}, store.Cancelled},
		"review, marked done": {store.Request{AtMostOnce: true, Fingerprint: "f"}, func(r *rig, c *store.Claim) {
			r.release(c)
			r.act(store.Decision{Action: store.ActionMarkDone, All: true})
		}, store.Pending},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := open(t)
			c := r.spinning(tc.req)
			early := r.submit(after(c.Signal.ID)).ID
			tc.end(r, c)
			late := r.submit(after(c.Signal.ID)).ID
			assert.Equal(t, []store.Phase{tc.want, tc.want}, r.settledPhases(early, late))
		})
	}
}

func TestABlockAndAnExpiryEndADependencyInTheirTime(t *testing.T) {
	t.Parallel()
	r := open(t)
	blocked, expiring := r.blocked(store.Request{Fingerprint: "f"}).ID, r.submit(store.Request{StartWithin: time.Hour}).ID
	ids := r.submitLinked(after(blocked), after(expiring))
	r.sweep()
	assert.Equal(t, []store.Phase{store.Waiting, store.Waiting}, r.settledPhases(ids...))
	r.set(bson.M{"blockedUntil": ago(time.Second)}, blocked)
	r.set(bson.M{"startBy": ago(time.Second)}, expiring)
	r.sweep()
	assert.Equal(t, []store.Phase{store.Cancelled, store.Cancelled}, r.settledPhases(ids...))
}

func TestAFailureCancelsAtEveryDepthAndItsRetryBringsOnlyThoseBack(t *testing.T) {
	t.Parallel()
	r := open(t)
	ids := r.submitLinked(store.Chain(store.Request{}, fingerprinted(1), gated(store.Request{}), store.Request{})...)
	rejected := r.cancel(r.submit(after(ids[0])).ID).ID
	r.fail(r.only(ids[0]), forGood)
	r.settled()
	for _, id := range ids[1:] {
		signal := r.get(id)
		assert.Equal(t, store.CancelDependency, signal.CancelReason)
		assert.Equal(t, ids[0], signal.CancelCause)
		assert.False(t, signal.Allows(store.ActionRetry))
	}
	for _, id := range []string{ids[3], rejected} {
		_, err := r.Retry(t.Context(), id)
		require.ErrorIs(t, err, store.ErrWrongPhase)
		require.ErrorContains(t, err, "depends on")
	}

	r.retry(ids[0])
	assert.Equal(t, []store.Phase{store.Pending, store.Waiting, store.Waiting, store.Waiting}, r.settledPhases(ids...))
	assert.Equal(t, store.Cancelled, r.get(rejected).Phase)
	back := r.get(ids[2])
	assert.Equal(t, []store.Prerequisite{store.ForApproval, store.ForDependencies}, back.WaitingFor)
	assert.Zero(t, back.CancelCause)
	assert.Zero(t, back.FinishedAt)
	assert.Equal(t, ids[1], r.submit(fingerprinted(1)).ID, "it has its fingerprint again")
	assert.Equal(t, []store.Prerequisite{store.ForDependencies}, r.retry(rejected).WaitingFor)
	r.cancel(rejected)

	r.complete(r.only(ids[0]))
	r.complete(r.only(ids[1]))
	assert.Equal(t, []store.Phase{store.Waiting}, r.settledPhases(ids[2]))
	r.approve(ids[2])
	r.complete(r.only(ids[2]))
	r.complete(r.only(ids[3]))
}

func TestADependentStaysCancelledWhileAnyCauseStands(t *testing.T) {
	t.Parallel()
	r := open(t)
	a, b := r.failed(store.Request{}).ID, r.spinning(store.Request{})
	ids := r.submitLinked(store.Chain(after(a, b.Signal.ID), store.Request{})...)
	r.settled()
	r.fail(b, forGood)
	r.settled()
	assert.Equal(t, a, r.get(ids[1]).CancelCause)

	r.retry(a)
	r.complete(r.only(a))
	assert.Equal(t, []store.Phase{store.Cancelled, store.Cancelled}, r.settledPhases(ids...))
	assert.Equal(t, b.Signal.ID, r.get(ids[1]).CancelCause)
	r.retry(b.Signal.ID)
	r.complete(r.only(b.Signal.ID))
	r.only(ids[0])
}

func TestADependentWhoseFingerprintWasTakenDoesNotComeBack(t *testing.T) {
	t.Parallel()
	r := open(t)
	ids := r.submitLinked(store.Chain(store.Request{}, fingerprinted(1), store.Request{})...)
	r.fail(r.only(ids[0]), forGood)
	r.settled()
	r.spinning(fingerprinted(1))
	r.retry(ids[0])
	assert.Equal(t, []store.Phase{store.Pending, store.Cancelled, store.Cancelled}, r.settledPhases(ids...))
	assert.Equal(t, store.CancelRedundant, r.get(ids[1]).CancelReason)
	assert.Equal(t, ids[1], r.get(ids[2]).CancelCause)
}

func TestAfterFailureWaitsForEveryEndingAndSeesIt(t *testing.T) {
	t.Parallel()
	r := open(t)
	a, b := r.spinning(store.Request{}), r.spinning(store.Request{})
	id := r.submit(store.Request{After: []string{a.Signal.ID, b.Signal.ID}, AfterFailure: true}).ID
	r.fail(a, forGood)
	r.settled()
	r.retry(a.Signal.ID)
	a = r.only(a.Signal.ID)
	r.complete(b)
	assert.Equal(t, []store.Phase{store.Waiting}, r.settledPhases(id))

	r.fail(a, forGood)
	cleanUp := r.only(id)
	assert.Equal(t, store.Dependencies{Total: 2, Failed: 1}, cleanUp.Signal.Dependencies)
	assert.Equal(t, []store.Input{{ID: a.Signal.ID, Phase: store.Failed, Error: forGood.Error}, {ID: b.Signal.ID, Phase: store.Completed}}, r.inputs(id))

	r.fail(cleanUp, forGood)
	r.retry(a.Signal.ID)
	r.settled()
	assert.Equal(t, store.Waiting, r.retry(id).Phase)
}

func TestABulkRetryBringsWholeChainsBack(t *testing.T) {
	t.Parallel()
	r := open(t)
	parents := r.submitN(40, plain)
	children := r.submitN(40, func(i int) store.Request { return after(parents[i]) })
	r.act(store.Decision{Action: store.ActionCancel, Filter: store.Filter{IDs: parents}})
	r.settled()
	assert.Equal(t, 40, r.count(bson.M{"cancelReason": store.CancelDependency}))
	r.act(store.Decision{Action: store.ActionRetry, All: true})
	r.settled()
	assert.ElementsMatch(t, children, r.listIDs(store.Filter{Phases: []store.Phase{store.Waiting}}))
	assert.ElementsMatch(t, parents, idsOf(r.claimAll(store.ClaimRequest{Max: 100})))
}

func TestAWaiterDoesNotHoldItsDependencysTarget(t *testing.T) {
	t.Parallel()
	r := open(t)
	ids := r.submitLinked(store.Chain(store.Request{Target: "db-1"}, store.Request{Target: "db-1", Priority: 100})...)
	r.sweep()
	r.complete(r.only(ids[0]))
	r.complete(r.only(ids[1]))
}

// outlive ends the signals' own retention, and sweeps.
func (r *rig) outlive(ids ...string) {
	r.t.Helper()
	r.settled()
	r.set(bson.M{"keptUntil": ago(-time.Hour)}, ids...) // the server must not delete one under the test
	require.NoError(r.t, r.SweepAt(r.t.Context(), time.Now().Add(90*time.Minute)))
}

func (r *rig) expires(id string) bool { return r.stored(id)["expireAt"] != nil }

func TestADependencyIsKeptForAsLongAsADependentMayRun(t *testing.T) {
	t.Parallel()
	r := open(t)
	parent := r.complete(withOutput(r.spinning(store.Request{}), "1"))
	require.True(t, r.expires(parent))
	child := r.submit(after(parent)).ID
	r.outlive(parent)
	assert.False(t, r.expires(parent), "its dependent is Pending")
	r.fail(r.only(child), forGood)
	r.outlive(parent)
	assert.False(t, r.expires(parent), "its dependent can be retried")

	r.retry(child)
	r.complete(r.only(child))
	r.sweep()
	assert.False(t, r.expires(parent), "its retention is not over")
	r.outlive(parent)
	assert.True(t, r.expires(parent))
}

func TestACancelledDependentIsKeptForAsLongAsItsCause(t *testing.T) {
	t.Parallel()
	r := open(t)
	ids := r.submitLinked(store.Chain(store.Request{}, store.Request{}, store.Request{})...)
	r.fail(r.only(ids[0]), forGood)
	r.outlive(ids...)
	assert.Equal(t, []bool{true, false, false}, pluck(ids, r.expires))

	require.NoError(t, second(r.signals().DeleteOne(t.Context(), bson.M{"_id": ids[0]})))
	r.outlive(ids[1:]...)
	assert.Equal(t, []bool{true, true}, pluck(ids[1:], r.expires))

	require.NoError(t, second(r.signals().DeleteMany(t.Context(), bson.M{})))
	require.NoError(t, r.SweepAt(t.Context(), time.Now().Add(1000*time.Hour)))
	assert.Zero(t, r.edges())
}

func TestNothingWaitsForEverForAnEndingThatLeftNoMark(t *testing.T) {
	t.Parallel()
	r := open(t)
	parents := r.submitN(3, plain)
	children := r.submitLinked(after(parents[0]), after(parents[1]), after(parents[2]))
	r.set(bson.M{"phase": store.Completed, "expireAt": ago(-24 * time.Hour)}, parents[0]) // as the first release would
	require.NoError(t, second(r.signals().DeleteOne(t.Context(), bson.M{"_id": parents[1]})))
	require.NoError(t, r.SweepAt(t.Context(), time.Now().Add(90*time.Minute)))
	r.sweep()
	assert.Equal(t, []store.Phase{store.Pending, store.Cancelled, store.Waiting}, r.settledPhases(children...))
	assert.False(t, r.expires(parents[0]))
}

func TestASuccessorComesBackWithItsCause(t *testing.T) {
	t.Parallel()
	r := open(t)
	holder, parent := r.spinning(store.Request{Fingerprint: "f", RunAgain: true}), r.spinning(store.Request{})
	id := r.submit(store.Request{Fingerprint: "f", RunAgain: true, After: []string{parent.Signal.ID}}).ID
	r.fail(parent, forGood)
	r.settled()
	r.retry(parent.Signal.ID)
	r.settled()
	r.complete(r.only(parent.Signal.ID))
	r.settled()
	assert.Equal(t, []store.Prerequisite{store.ForPredecessor}, r.get(id).WaitingFor)
	r.complete(holder)
	r.only(id)
}

func TestDependentsAndDroppedFollowUpsAreCounted(t *testing.T) {
	t.Parallel()
	registry := prometheus.NewRegistry()
	r := open(t, func(c *store.Config) { c.Registerer = registry })
	ids := r.submitLinked(store.Chain(store.Request{}, fingerprinted(1), store.Request{})...)
	r.fail(r.only(ids[0]), forGood)
	r.settled()
	r.retry(ids[0])
	c := r.only(ids[0])
	require.NoError(t, r.FollowUp(t.Context(), c, gated(fingerprinted(1))))
	r.complete(c)

	want := map[string]float64{
		"spindle_dependents_total cancelled": 2, "spindle_dependents_total returned": 2, "spindle_dependents_total freed": 1,
		"spindle_follow_ups_dropped_total default": 1, "spindle_operator_changes_total retry": 1,
	}
	r.until("each is counted", func() bool {
		families, err := registry.Gather()
		require.NoError(t, err)
		counts := map[string]float64{}
		for _, family := range families {
			for _, metric := range family.GetMetric() {
				if labels := metric.GetLabel(); len(labels) > 0 && metric.GetCounter().GetValue() > 0 {
					counts[family.GetName()+" "+labels[len(labels)-1].GetValue()] = metric.GetCounter().GetValue()
				}
			}
		}
		return maps.Equal(want, counts)
	})
}

func TestACleanUpThatAwaitsApprovalWaitsAgainForARetriedDependency(t *testing.T) {
	t.Parallel()
	r := open(t)
	ids := r.submitLinked(store.Chain(store.Request{}, gated(store.Request{AfterFailure: true}))...)
	r.fail(r.only(ids[0]), forGood)
	r.settled()
	r.retry(ids[0])
	again := r.only(ids[0])
	assert.Equal(t, store.Waiting, r.approve(ids[1]).Phase)
	r.complete(again)
	r.only(ids[1])
}
