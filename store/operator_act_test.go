package store_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/store"
)

func (r *rig) act(d store.Decision) store.Report {
	r.t.Helper()
	report, err := r.Act(r.t.Context(), d)
	require.NoError(r.t, err)
	return report
}

func (r *rig) phases(ids ...string) []store.Phase {
	r.t.Helper()
	return pluck(ids, func(id string) store.Phase { return r.get(id).Phase })
}

var atMostOnce = store.Request{AtMostOnce: true}

func TestADecisionMustSayWhatItActsOn(t *testing.T) {
	t.Parallel()
	r := open(t)
	id := r.submit(store.Request{}).ID
	byID := store.Filter{IDs: []string{id}}
	for _, tc := range []struct {
		field    string
		decision store.Decision
	}{
		{"action", store.Decision{All: true}},
		{"action", store.Decision{Action: "claim", All: true}},
		{"the filter", store.Decision{Action: store.ActionCancel}},
		{"Queues", store.Decision{Action: store.ActionCancel, All: true, Queues: []string{"other"}}},
		{"Seen", store.Decision{Action: store.ActionCancel, Filter: byID, Seen: []store.Sighting{{ID: id}}}},
		{"phase", store.Decision{Action: store.ActionCancel, Seen: []store.Sighting{{ID: id, Phase: "pending"}}}},
		{"Limit", store.Decision{Action: store.ActionCancel, All: true, Limit: -1}},
		{"actor", store.Decision{Action: store.ActionCancel, All: true, Actor: "\x00"}},
		{"queue", store.Decision{Action: store.ActionPause}},
		{"queue", store.Decision{Action: store.ActionPause, Queues: []string{queue, "a b"}}},
		{"Filter", store.Decision{Action: store.ActionPause, Queues: []string{queue}, Filter: byID}},
	} {
		requireInvalid(t, second(r.Act(t.Context(), tc.decision)), tc.field)
	}
	for _, nothing := range []store.Decision{
		{Action: store.ActionCancel, Filter: store.Filter{Queue: queue}, Seen: []store.Sighting{}},
		{Action: store.ActionCancel, Filter: store.Filter{IDs: []string{}}, All: true},
	} {
		assert.Zero(t, r.act(nothing).Changed)
	}
	assert.Equal(t, id, r.next().Signal.ID, "nothing was cancelled or paused")
	assert.Equal(t, 1, r.act(store.Decision{Action: store.ActionCancel, All: true}).Changed)
}

func TestADecisionIsAboutWhatWasSeen(t *testing.T) {
	t.Parallel()
	r := open(t)
	operator, tap := r.tapped()
	review := r.inReview(store.Request{})
	retry := store.Decision{Action: store.ActionRetry, Rerun: true, Seen: []store.Sighting{{ID: review.ID, Fence: &review.Fence, Phase: review.Phase}}}

	// A colleague's retry spins it, and it is back in review before this one's write lands.
	tap.beforeWrite(func() {
		r.retry(review.ID)
		r.release(r.ack(r.next()))
	})
	for range 2 {
		report := operator.act(retry)
		require.ErrorIs(t, report.Refusal, store.ErrChanged)
		assert.Equal(t, 1, report.Skipped)
		assert.True(t, r.get(review.ID).RequiresManualReview)
	}

	retry.Seen[0].Fence = new(review.Fence + 1)
	retry.Seen = append(retry.Seen, store.Sighting{ID: "none"}, store.Sighting{ID: r.failed(store.Request{}).ID, Phase: store.Blocked})
	unseen := r.failed(store.Request{}).ID
	report := r.act(retry)
	assert.Equal(t, 1, report.Changed)
	assert.Equal(t, 2, report.Skipped)
	assert.Equal(t, []store.Phase{store.Pending, store.Failed, store.Failed}, r.phases(review.ID, retry.Seen[2].ID, unseen))
}

func TestARerunNeedsConsent(t *testing.T) {
	t.Parallel()
	r := open(t)
	other, once := r.failed(store.Request{}).ID, r.failed(store.Request{AtMostOnce: true, Payload: []byte("1")})
	retry := store.Decision{Action: store.ActionRetry, Filter: store.Filter{IDs: []string{other, once.ID}}, DryRun: true}
	foretold := r.act(retry)
	once.Payload = nil
	assert.Equal(t, store.Reruns{Count: 1, AtMostOnce: 1, Others: 1, First: []store.Signal{once}, Consent: foretold.Reruns.Consent}, foretold.Reruns)

	retry.DryRun = false
	report := r.act(retry)
	assert.Equal(t, foretold, report)
	require.ErrorIs(t, report.Refusal, store.ErrNoConsent)
	assert.Equal(t, []store.Phase{store.Pending, store.Failed}, r.phases(other, once.ID))
	r.complete(r.ack(r.next()))

	retry.Consent = foretold.Reruns.Consent
	assert.Equal(t, 1, r.act(retry).Changed)
	r.fail(r.ack(r.next()), forGood)
	require.ErrorIs(t, second(r.Act(t.Context(), retry)), store.ErrChanged, "consent is for one spin")
	assert.Equal(t, store.Failed, r.get(once.ID).Phase)
}

func TestConsentDoesNotCoverWhatChangesDuringTheAction(t *testing.T) {
	t.Parallel()
	r := open(t)
	operator, tap := r.tapped()
	id := r.failed(atMostOnce).ID
	retry := store.Decision{Action: store.ActionRetry, Filter: store.Filter{Phases: []store.Phase{store.Failed}}, DryRun: true}
	retry.Consent, retry.DryRun = r.act(retry).Reruns.Consent, false
	tap.beforeWrite(func() {
		r.retry(id)
		r.fail(r.ack(r.next()), forGood)
	})
	require.ErrorIs(t, operator.act(retry).Refusal, store.ErrNoConsent)
	assert.Equal(t, store.Failed, r.get(id).Phase)
}

func TestALimitIsCheckedBeforeAnythingChanges(t *testing.T) {
	t.Parallel()
	r := open(t)
	r.submitN(1001, plain) // more than a page
	require.ErrorIs(t, second(r.Act(t.Context(), store.Decision{Action: store.ActionCancel, All: true, Limit: 1000})), store.ErrTooMany)
	assert.Zero(t, r.count(bson.M{"phase": store.Cancelled}))
	assert.Equal(t, 1001, r.act(store.Decision{Action: store.ActionCancel, All: true, Limit: 1001, DryRun: true}).Changed)
}

func TestQueuesAreActedOnThroughTheSameDoor(t *testing.T) {
	t.Parallel()
	var log bytes.Buffer
	r := open(t, func(c *store.Config) { c.Logger = zerolog.New(&log) })
	require.NoError(t, second(r.another().Pause(t.Context(), "a")))
	pause := store.Decision{Action: store.ActionPause, Queues: []string{"a", "b", "b"}, Actor: "ann@ops", Reason: "a deploy", DryRun: true}
	want := store.Summary{Changed: 1, Skipped: 1, Reasons: []store.SkipReason{{Reason: "it is already paused", Count: 1}}}
	assert.Equal(t, want, r.act(pause).Summary)
	assert.Len(t, r.stats().Queues, 1)

	pause.DryRun = false
	assert.Equal(t, want, r.act(pause).Summary)
	assert.Len(t, r.stats().Queues, 2)
	require.NoError(t, r.Close(t.Context()))
	assert.Equal(t, 1, bytes.Count(log.Bytes(), []byte(`"action":"pause","actor":"ann@ops","reason":"a deploy","changed":1`)))
}

func TestStrandedSignals(t *testing.T) {
	t.Parallel()
	r := open(t)
	old := r.reclaim(r.spinning(store.Request{MaxAttempts: 1})).ID
	r.set(bson.M{"history": bson.A{bson.M{"outcome": store.OutcomeReclaimed, "at": ago(2 * time.Hour)}}}, old)
	spent, review := r.reclaim(r.spinning(store.Request{MaxAttempts: 1})).ID, r.reclaim(r.spinning(atMostOnce)).ID
	r.blocked(flaky)
	r.set(bson.M{"history": "damaged"}, r.inReview(store.Request{}).ID)
	r.reclaim(r.spinning(store.Request{Queue: "requeued"}))

	stranded := store.Filter{StrandedSince: time.Now().Add(-time.Hour)}
	assert.Equal(t, []string{review, spent}, r.listIDs(stranded))
	assert.Empty(t, r.listIDs(store.Filter{StrandedSince: stranded.StrandedSince, Phases: []store.Phase{store.Pending}}))
	assert.Equal(t, 2, r.act(store.Decision{Action: store.ActionRetry, Filter: stranded, WithReviews: true, Rerun: true, DryRun: true}).Changed)
	assert.Equal(t, 1, r.bulk(r.RetryAll, stranded).Changed)
	assert.True(t, r.get(review).RequiresManualReview, "the filter alone does not ask for those in review")
}

// A later release's phase means something that this one cannot know.
func TestAnUnknownPhaseIsLeftAlone(t *testing.T) {
	t.Parallel()
	r := open(t)
	id := r.submit(store.Request{}).ID
	r.set(bson.M{"phase": "Hibernating"}, id)
	require.ErrorIs(t, second(r.Retry(t.Context(), id)), store.ErrWrongPhase)
	require.ErrorIs(t, second(r.Cancel(t.Context(), id)), store.ErrWrongPhase)
	assert.False(t, r.get(id).Allows(store.ActionRetry))
}
