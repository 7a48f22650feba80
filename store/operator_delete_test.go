package store_test

import (
	"bytes"
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/internal/testdb/proxy"
	"github.com/signal-spindle/spindle/store"
)

const personal = "Erika-Mustermann"

// placesWith names each collection that has text in any document.
func (r *rig) placesWith(text string) (places []string) {
	r.t.Helper()
	names, err := r.db.ListCollectionNames(r.t.Context(), bson.M{})
	require.NoError(r.t, err)
	for _, name := range names {
		cursor, err := r.db.Collection(name).Find(r.t.Context(), bson.M{})
		require.NoError(r.t, err)
		for cursor.Next(r.t.Context()) {
			if bytes.Contains(cursor.Current, []byte(text)) {
				places = append(places, name)
			}
		}
		require.NoError(r.t, cursor.Err())
	}
	return places
}

// completedWithPersonalData puts that wherever a user or a handler can.
func (r *rig) completedWithPersonalData(req store.Request) string {
	r.t.Helper()
	quoted := `"` + personal + `"`
	req.Payload, req.Labels, req.Group, req.IdempotencyKey = []byte(quoted), store.Labels{"who": personal}, personal, personal
	r.fail(r.spinning(req), store.Failure{Error: personal, RetryAfter: time.Nanosecond})
	var claims []*store.Claim
	r.until("it is due", func() bool {
		claims = r.claim(store.ClaimRequest{})
		return len(claims) > 0
	})
	c := r.ack(claims[0])
	r.finishStep(c, personal, quoted)
	require.NoError(r.t, r.SaveCheckpoint(r.t.Context(), c, []byte(quoted)))
	require.NoError(r.t, c.SetProgress(store.Progress{Note: personal}))
	c.SetOutput([]byte(quoted))
	c.SetLog(personal)
	return r.complete(c)
}

func TestDeleteLeavesNoCopyAndRepeatsNoWork(t *testing.T) {
	t.Parallel()
	for name, req := range map[string]store.Request{
		"plain":       {},
		"cooling":     {Fingerprint: "f", Cooldown: time.Hour},
		"an incident": {Fingerprint: "f", OncePerIncident: true, OccurredAt: incident(1)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, ctx := open(t), t.Context()
			id := r.completedWithPersonalData(req)
			require.Subset(t, r.placesWith(personal), []string{"signals", "journal"})
			require.NoError(t, r.actOn(store.ActionDelete, id))
			assert.Empty(t, r.placesWith(personal))

			require.ErrorIs(t, second(r.Get(ctx, id)), store.ErrNotFound)
			require.ErrorIs(t, second(r.Await(ctx, id)), store.ErrNotFound)
			require.ErrorIs(t, r.actOn(store.ActionDelete, id), store.ErrNotFound)
			require.ErrorIs(t, second(r.DependencyGraph(ctx, id)), store.ErrNotFound)
			assert.Contains(t, r.stored(id), "expireAt")
			requireInvalid(t, second(r.Submit(ctx, store.Request{After: []string{id}})), "after")
			for _, filter := range []store.Filter{{}, {Queue: queue}, inPhases(store.Completed), {Worker: "w"}, {Text: "f"}} {
				assert.Empty(t, r.listIDs(filter), "%+v", filter)
				assert.Zero(t, r.matches(filter), "%+v", filter)
			}
			for _, q := range r.stats().Queues {
				assert.Zero(t, q.Phases[store.Completed])
			}

			resent := r.submit(store.Request{IdempotencyKey: personal, Payload: []byte(`"` + personal + `"`)})
			assert.Equal(t, store.Result{ID: id, Duplicate: true, OccurrenceCount: 1}, resent)
			req.Payload = []byte(`"` + personal + `"`)
			if req.Fingerprint == "" {
				return
			}
			assert.True(t, r.submit(req).Duplicate)
			assert.Empty(t, r.placesWith(personal))
			req.OccurredAt = incident(2)
			r.complete(r.spinning(req))
		})
	}
}

func TestTheSweepFinishesADeletion(t *testing.T) {
	t.Parallel()
	r, link := open(t), testdb.Proxy(t)
	id, far := r.completedWithPersonalData(store.Request{}), r.another(onURI(link.URI()))
	link.Refuse(func(command []byte) bool { return command != nil && bson.Raw(command).Index(0).Key() == "delete" })
	report, err := far.Act(t.Context(), store.Decision{Action: store.ActionDelete, Filter: store.Filter{IDs: []string{id}}})
	require.ErrorContains(t, err, "next sweep")
	assert.Equal(t, 1, report.Changed)
	require.NotEmpty(t, r.placesWith(personal))
	r.sweep()
	assert.Empty(t, r.placesWith(personal))
	assert.Equal(t, []int{0, 1}, []int{r.count(withNotes), r.audited()})
}

func TestDeleteSparesWhatIsStillNeeded(t *testing.T) {
	t.Parallel()
	r := open(t)
	spared := []string{r.inReview(store.Request{}).ID, r.blocked(store.Request{Fingerprint: "f"}).ID, r.spinning(store.Request{}).Signal.ID}
	r.act(store.Decision{Action: store.ActionDelete, Filter: inPhases(store.Failed)})
	r.cancelled(40, plain)
	c := r.spinning(store.Request{})
	c.SetOutput([]byte("1"))
	parent := r.complete(c)
	child := r.submit(store.Request{After: []string{parent}}).ID

	for _, dryRun := range []bool{true, false} {
		report := r.act(store.Decision{Action: store.ActionDelete, All: true, WithReviews: true, DryRun: dryRun})
		assert.Equal(t, []int{40, 5, 0}, counts(report))
		assert.Contains(t, report.Reasons, store.SkipReason{Reason: "a signal that depends on it has not ended", Count: 1})
	}
	assert.ElementsMatch(t, append(spared, parent, child), r.listIDs(store.Filter{}))

	r.cancel(child)
	require.NoError(t, r.actOn(store.ActionDelete, parent))
	r.retry(child)
	for input, err := range r.Inputs(t.Context(), child) {
		require.NoError(t, err)
		assert.Nil(t, input.Output)
		assert.NotEmpty(t, input.OutputDropped)
	}
}

func TestADeletedSignalNeverComesBack(t *testing.T) {
	t.Parallel()
	held := store.Request{Fingerprint: "f", OncePerIncident: true, OccurredAt: incident(1)}
	t.Run("by a retry that read it before", func(t *testing.T) {
		t.Parallel()
		r := open(t)
		id := r.failed(held).ID
		operator, tap := r.tapped()
		tap.beforeWrite(func() { assert.NoError(t, r.actOn(store.ActionDelete, id)) })
		require.ErrorIs(t, operator.actOn(store.ActionRetry, id), store.ErrNotFound)
		assert.Empty(t, r.claim(store.ClaimRequest{}))
	})
	t.Run("by a retry of the first release", func(t *testing.T) {
		t.Parallel()
		r := open(t)
		id := r.failed(held).ID
		require.NoError(t, r.actOn(store.ActionDelete, id))
		r.set(bson.M{"phase": store.Pending, "parked": false, "attempt": 0, "expireAt": "$$REMOVE"}, id)
		assert.Empty(t, r.claim(store.ClaimRequest{}))
		r.until("it has ended again", func() bool { return r.stored(id)["expireAt"] != nil })
	})
	t.Run("by the resend of its batch", func(t *testing.T) {
		t.Parallel()
		r, link := open(t), testdb.Proxy(t)
		batch, err := r.another(onURI(link.URI())).NewBatch([]store.Request{{AtMostOnce: true}, fingerprinted(0)})
		require.NoError(t, err)
		ctx, giveUp := context.WithCancel(t.Context())
		link.Set(proxy.Trap{Request: writesSignals, Reply: func([]byte) bool { return true }, Spring: func([]byte) bool {
			giveUp()
			return false
		}})
		require.Error(t, second(batch.Submit(ctx)))
		r.complete(r.ack(r.next()), r.ack(r.next()))
		require.Equal(t, 2, r.act(store.Decision{Action: store.ActionDelete, All: true}).Changed)
		require.NoError(t, second(batch.Submit(t.Context())))
		assert.Empty(t, r.claim(store.ClaimRequest{}))
	})
	t.Run("with its cause", func(t *testing.T) {
		t.Parallel()
		r := open(t)
		ids := r.submitLinked(store.Chain(store.Request{}, held)...)
		r.fail(r.only(ids[0]), forGood)
		r.settled()
		require.NoError(t, r.actOn(store.ActionDelete, ids[1]))
		r.retry(ids[0])
		r.settled()
		r.complete(r.only(ids[0]))
		r.settled()
		assert.Empty(t, r.claim(store.ClaimRequest{}))
	})
}

func TestASignalRetriedMeanwhileIsNotDeleted(t *testing.T) {
	t.Parallel()
	r := open(t)
	operator, tap := r.tapped()
	id := r.cancelled(20, plain)[3]
	tap.beforeWrite(func() {
		r.retry(id)
		r.complete(r.ack(r.next()))
	})
	assert.Equal(t, []int{19, 1, 0}, counts(operator.act(store.Decision{Action: store.ActionDelete, All: true})))
	assert.Equal(t, []string{id}, r.listIDs(store.Filter{}))
}

func TestADeletionIsCountedThoughASweepFinishesItFirst(t *testing.T) {
	t.Parallel()
	r := open(t)
	operator, tap := r.tappedOn(byClient)
	id, written := r.cancelled(20, plain)[3], false
	tap.before(func(command bson.Raw) (done bool) {
		switch {
		case written:
			r.sweep()
			return true
		case writesSignals(command):
			r.retry(id) // so that the action must read what it has changed
			written = true
		}
		return false
	})
	assert.Equal(t, []int{19, 1, 0}, counts(operator.act(store.Decision{Action: store.ActionDelete, All: true})))
}

func TestDeleteSparesASignalWhoseNewsWouldBringADependentBack(t *testing.T) {
	t.Parallel()
	r := open(t)
	ids := r.submitLinked(store.Chain(store.Request{}, store.Request{})...)
	r.fail(r.only(ids[0]), forGood)
	r.settled()
	r.set(bson.M{"phase": store.Completed, "unsettled": true}, ids[0]) // it was retried, and has told nothing since
	require.ErrorIs(t, r.actOn(store.ActionDelete, ids[0]), store.ErrWrongPhase)
}
