package store_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/store"
)

func TestChildrenSubmittedJustAsTheirParentsEndAreAllTold(t *testing.T) {
	t.Parallel()
	r := open(t)
	const n = 40
	r.submitN(2*n, plain)
	claims, producer := r.claimAll(store.ClaimRequest{Max: 2 * n, Acknowledge: true}), r.another()
	children := make([]string, n)
	for i := range n {
		a, b := claims[2*i], claims[2*i+1]
		for _, err := range together(3, func(role int) (err error) {
			switch {
			case role == 0:
				var child store.Result
				child, err = producer.Submit(t.Context(), after(a.Signal.ID, b.Signal.ID))
				children[i] = child.ID
				return err
			case role == 1:
				return r.Complete(t.Context(), a)
			case i%2 == 0:
				return r.Complete(t.Context(), b)
			}
			return second(r.Fail(t.Context(), b, forGood))
		}) {
			require.NoError(t, err)
		}
	}
	for i, phase := range r.settledPhases(children...) { // with no sweep
		assert.Equal(t, []store.Phase{store.Pending, store.Cancelled}[i%2], phase)
	}
}

func TestFailuresAndRetriesThatRaceLeaveTheTruth(t *testing.T) {
	t.Parallel()
	r := open(t)
	parents := r.submitN(3, plain)
	ids := r.submitLinked(store.Chain(after(parents...), fingerprinted(1), store.Request{})...)
	operators := []*rig{r, r.another(), r.another()}
	for _, err := range together(len(parents), func(i int) error {
		for range 10 {
			if err := second(operators[i].Cancel(t.Context(), parents[i])); err != nil {
				return err
			}
			if err := second(operators[i].Retry(t.Context(), parents[i])); err != nil {
				return err
			}
		}
		return nil
	}) {
		require.NoError(t, err)
	}
	r.sweep()
	assert.Equal(t, []store.Phase{store.Waiting, store.Waiting, store.Waiting}, r.settledPhases(ids...))
	assert.Equal(t, store.Dependencies{Total: 3, Unfinished: 3}, r.get(ids[0]).Dependencies)
	assert.Equal(t, store.Dependencies{Total: 1, Unfinished: 1}, r.get(ids[2]).Dependencies)
}

func TestTheSweepTellsTheDependentsOfAWorkerThatDiedAfterCompleting(t *testing.T) {
	t.Parallel()
	r := open(t, onClient(testdb.Client(t)))
	ids := r.submitLinked(store.Chain(store.Request{}, store.Request{})...)
	ctx, session := begin(t)
	require.NoError(t, r.Complete(ctx, r.only(ids[0])))
	require.NoError(t, session.CommitTransaction(ctx))
	r.nothingToClaim()
	r.sweep()
	r.only(ids[1])
}

func TestALockedDependentHoldsUpNoOther(t *testing.T) {
	onEveryClient(t, func(t *testing.T, direct, far *rig, _ bool) {
		parent := direct.spinning(store.Request{})
		children := direct.submitN(4, func(i int) store.Request {
			return store.Request{Fingerprint: fingerprinted(i).Fingerprint, After: []string{parent.Signal.ID}}
		})
		abort := direct.holdOpen(fingerprinted(1))
		far.complete(parent)
		direct.until("the others are free", func() bool { return direct.count(bson.M{"phase": store.Pending}) == 3 })
		assert.Equal(t, store.Waiting, direct.get(children[1]).Phase)
		abort()
		direct.sweep()
		assert.Equal(t, []store.Phase{store.Pending}, direct.settledPhases(children[1]))
	})
}

func TestADependentIsFreedDuringItsStorm(t *testing.T) {
	t.Parallel()
	r := open(t)
	parent := r.spinning(store.Request{})
	child := r.submit(store.Request{Fingerprint: "f", After: []string{parent.Signal.ID}}).ID
	stormy, tap := r.tapped()
	tap.before(func(bson.Raw) bool {
		ctx, session := begin(t)
		defer session.EndSession(context.Background())
		count := bson.M{"$inc": bson.M{"deduplication.occurrenceCount": 1}}
		if second(r.signals().UpdateOne(ctx, bson.M{"_id": child}, count)) == nil {
			_ = session.CommitTransaction(ctx)
		}
		return false
	})
	defer tap.before(nil)
	stormy.complete(parent)
	assert.Greater(t, r.only(child).Signal.Deduplication.OccurrenceCount, int64(1))
}

// endUntold completes signals as a worker would that then dies.
func (r *rig) endUntold(ids ...string) {
	r.t.Helper()
	r.set(bson.M{"phase": store.Completed, "unsettled": true, "keptUntil": ago(-24 * time.Hour)}, ids...)
}

func TestADamagedDependentHoldsUpNoOtherAndIsToldOnceRepaired(t *testing.T) {
	t.Parallel()
	r := open(t)
	const n = 100
	parents := r.submitN(n, plain)
	children := r.submitN(n, func(i int) store.Request { return after(parents[i]) })
	r.set(bson.M{"priority": "high"}, children[0])
	r.endUntold(parents...)
	sweeper, tap := r.tapped()
	sent := tap.during(func() {
		sweeper.sweep()
		r.settled()
	})
	assert.Less(t, len(named("commitTransaction", sent)), 5, "they share a transaction")
	assert.Equal(t, n-1, r.count(bson.M{"phase": store.Pending}))

	r.set(bson.M{"priority": 0}, children[0])
	require.NoError(t, r.SweepAt(t.Context(), time.Now().Add(2*time.Hour)))
	assert.Equal(t, []store.Phase{store.Pending}, r.settledPhases(children[0]))
}

func TestALockedJoinKeepsOnlyItsOwnDependenciesUnsettled(t *testing.T) {
	t.Parallel()
	r := open(t)
	const n = 40
	parents := r.submitN(n+2, plain)
	ids := r.submitLinked(after(parents[:n]...), after(parents[n]), after(parents[n+1]))
	r.endUntold(parents...)
	unlock := r.keepLocked(ids[0], parents[n+1])
	r.sweep()
	r.until("the other is free", func() bool { return r.get(ids[1]).Phase == store.Pending })
	assert.Equal(t, n+1, r.count(bson.M{"unsettled": true}))
	unlock()
	r.sweep()
	assert.Equal(t, []store.Phase{store.Pending, store.Pending, store.Pending}, r.settledPhases(ids...))
}

func TestARetryOfADependencyByTheFirstReleaseIsNoticed(t *testing.T) {
	t.Parallel()
	r := open(t)
	ids := r.submitLinked(store.Chain(store.Request{}, store.Request{})...)
	r.fail(r.only(ids[0]), forGood)
	r.settled()
	r.set(bson.M{"phase": store.Pending, "attempt": 0, "finishedAt": "$$REMOVE"}, ids[0]) // it knows nothing of keptUntil
	r.outlive(ids[0])
	assert.Equal(t, []store.Phase{store.Waiting}, r.settledPhases(ids[1]))
	r.outlive(ids[0])
	assert.False(t, r.expires(ids[0]))
}

func TestADependentWithAWrongCountStillComesBack(t *testing.T) {
	t.Parallel()
	r := open(t)
	ids := r.submitLinked(store.Chain(store.Request{}, fingerprinted(1))...)
	r.fail(r.only(ids[0]), forGood)
	r.settled()
	r.set(bson.M{"dependencies.failed": 0}, ids[1])
	r.retry(ids[0])
	assert.Equal(t, []store.Phase{store.Waiting}, r.settledPhases(ids[1]))
}

func TestACancelOfEverythingFreesNoDependent(t *testing.T) {
	t.Parallel()
	r := open(t)
	cleanUp := store.Request{AfterFailure: true}
	r.submitLinked(store.Chain(gated(store.Request{}), cleanUp, cleanUp, cleanUp, cleanUp)...)
	operator, tap := r.tapped()
	tap.before(func(bson.Raw) bool {
		assert.Zero(t, r.count(bson.M{"phase": store.Pending}))
		return false
	})
	defer tap.before(nil)
	assert.Equal(t, 5, operator.act(cancelEverything).Changed)
	r.settled()
}

func TestAPlainSignalPaysNothingForDependencies(t *testing.T) {
	t.Parallel()
	r, tap := open(t).tapped()
	var id string
	for _, command := range tap.during(func() { id = r.complete(r.spinning(store.Request{})) }) {
		_, collection := nameOf(command)
		assert.NotEqual(t, schema.Edges, collection)
		assert.False(t, inTransaction(command))
	}
	for _, field := range []string{"dependencies", "hasDependents", "unsettled", "keptUntil", "conditions"} {
		assert.NotContains(t, r.stored(id), field)
	}
}

func TestARetryByTheFirstReleaseStartsNoDependentEarly(t *testing.T) {
	t.Parallel()
	r := open(t)
	running, failed, done := r.spinning(store.Request{}), r.failed(store.Request{}).ID, r.spinning(store.Request{})
	ids := r.submitLinked(after(running.Signal.ID), after(failed), after(done.Signal.ID))
	r.cancel(ids[0])
	r.settled()
	r.set(bson.M{"phase": store.Pending, "expireAt": "$$REMOVE"}, ids...)
	r.complete(done)
	r.settled()
	r.until("the one that may run is claimed", func() bool { return len(r.claim(store.ClaimRequest{Max: 3})) > 0 })
	assert.Equal(t, []store.Phase{store.Waiting, store.Cancelled, store.Processing}, r.settledPhases(ids...))
	assert.Equal(t, failed, r.get(ids[1]).CancelCause)
	r.complete(running)
	r.only(ids[0])
}

func TestADependentOnItsWayBackDoesNotExpire(t *testing.T) {
	t.Parallel()
	r := open(t)
	ids := r.submitLinked(store.Chain(store.Request{}, store.Request{}, store.Request{})...)
	r.fail(r.only(ids[0]), forGood)
	r.settled()
	r.set(bson.M{"keptUntil": ago(-time.Hour)}, ids[2])
	defer r.keepLocked(ids[1])() // or a long chain, which the news takes minutes to go down
	r.retry(ids[0])
	r.complete(r.ack(r.next()))
	require.NoError(t, r.SweepAt(t.Context(), time.Now().Add(90*time.Minute)))
	assert.False(t, r.expires(ids[2]), "its cause is stored, and it is due to come back")
}
