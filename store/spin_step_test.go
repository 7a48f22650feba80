package store_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store"
)

func stepNames(s store.Signal) []string {
	return pluck(s.Steps, func(step store.Step) string { return step.Name })
}

func (r *rig) checkpoint(c *store.Claim, text string) {
	r.t.Helper()
	require.NoError(r.t, r.SaveCheckpoint(r.t.Context(), c, []byte(text)))
}

func (r *rig) finishStep(c *store.Claim, name, result string) store.Step {
	r.t.Helper()
	step, err := r.FinishStep(r.t.Context(), c, store.Step{Name: name, Result: []byte(result)})
	require.NoError(r.t, err)
	return step
}

func (r *rig) countIn(collection string) int {
	r.t.Helper()
	n, err := r.db.Collection(collection).CountDocuments(r.t.Context(), bson.M{})
	require.NoError(r.t, err)
	return int(n)
}

// quoted returns a JSON string that is n bytes long.
func quoted(n int) string { return `"` + strings.Repeat("x", n-2) + `"` }

var atOnce = store.Failure{Error: "again", RetryAfter: time.Nanosecond}

func TestTheThirdSpinSeesTheLastOwnersCheckpoint(t *testing.T) {
	t.Parallel()
	r := open(t)
	first := r.spinning(store.Request{})
	r.checkpoint(first, "49")
	r.checkpoint(first, "50")
	r.fail(first, atOnce)
	again := r.ack(r.next())
	require.ErrorIs(t, r.SaveCheckpoint(t.Context(), first, []byte("40")), store.ErrClaimLost)
	r.fail(again, atOnce)
	require.ErrorIs(t, r.SaveCheckpoint(t.Context(), again, []byte("40")), store.ErrClaimLost)

	third := r.next()
	assert.Equal(t, "50", string(third.Signal.Checkpoint))
	found, err := r.another().FindClaim(t.Context(), third.Signal.ID, third.Token)
	require.NoError(t, err)
	acknowledged, err := r.Acknowledge(t.Context(), found, time.Minute)
	require.NoError(t, err)
	assert.Equal(t, "50", string(acknowledged.Checkpoint))
	r.until("only the last checkpoint is kept", func() bool { return r.countIn(schema.Journal) == 1 })
}

func TestABatchOfClaimsBringsEachSignalsOwnJournal(t *testing.T) {
	t.Parallel()
	r := open(t)
	r.submitN(20, plain)
	for _, c := range r.claimAll(store.ClaimRequest{Max: 20, Acknowledge: true}) {
		r.checkpoint(c, strconv.Quote(c.Signal.ID))
		r.finishStep(c, c.Signal.ID, "1")
		r.release(c)
	}
	claims := r.claim(store.ClaimRequest{Max: 20})
	require.Len(t, claims, 20)
	for _, c := range claims {
		assert.Equal(t, strconv.Quote(c.Signal.ID), string(c.Signal.Checkpoint))
		assert.Equal(t, []string{c.Signal.ID}, stepNames(c.Signal))
	}
}

func TestStepsAndCheckpointsStayOutOfTheSignalsDocument(t *testing.T) {
	t.Parallel()
	r := open(t)
	c := r.spinning(store.Request{})
	r.checkpoint(c, quoted(store.MaxCheckpointBytes))
	for i := range 8 {
		assert.Empty(t, r.finishStep(c, fmt.Sprint(i), quoted(store.MaxStepBytes/8)).ResultDropped)
	}
	raw, err := r.signals().FindOne(t.Context(), bson.M{}).Raw()
	require.NoError(t, err)
	assert.Less(t, len(raw), 1024, "a heartbeat costs in proportion")

	requireInvalid(t, r.SaveCheckpoint(t.Context(), c, []byte(quoted(store.MaxCheckpointBytes+1))), "checkpoint")
	requireInvalid(t, r.SaveCheckpoint(t.Context(), c, []byte("{")), "checkpoint")
	requireInvalid(t, r.BeginStep(t.Context(), c, strings.Repeat("n", 129)), "step")
	assert.Contains(t, r.finishStep(c, "one too many", "1").ResultDropped, "1 MiB")
	assert.Empty(t, r.finishStep(c, "nothing", "null").ResultDropped)
	c.SetOutput([]byte("1"))
	c.SetLog("done")
	r.complete(c)

	signal, listed := r.get(c.Signal.ID), r.list(store.Filter{}, 1)[0]
	assert.Len(t, signal.Steps, 10)
	assert.Len(t, signal.Checkpoint, store.MaxCheckpointBytes)
	signal.Steps, signal.Checkpoint, signal.Output, signal.Log = nil, nil, nil, ""
	assert.Equal(t, signal, listed)
}

func TestAJournalWriteCanBeRepeatedAfterALostReply(t *testing.T) {
	t.Parallel()
	r, link := open(t).unretried(byURI)
	c, ctx := r.spinning(store.Request{}), t.Context()
	for i, write := range []func() error{
		func() error { return r.BeginStep(ctx, c, "pay") },
		func() error { return r.AbandonStep(ctx, c, "pay") },
		func() error { return r.BeginStep(ctx, c, "pay") },
		func() error { return r.SaveCheckpoint(ctx, c, []byte("1")) },
		func() error { return second(r.FinishStep(ctx, c, store.Step{Name: "pay", Result: []byte("2")})) },
	} {
		lost := link.DropReply(writesSignals)
		require.True(t, store.Retryable(write()), i)
		requireLost(t, lost)
		require.NoError(t, write(), i)
	}
	signal := r.get(r.complete(c))
	require.Len(t, signal.Steps, 1)
	assert.Equal(t, store.Step{Name: "pay", Once: true, Result: []byte("2"), Fence: 1, FinishedAt: signal.Steps[0].FinishedAt}, signal.Steps[0])
	assert.Equal(t, "1", string(signal.Checkpoint))
}

// If the abandonment of a first try could land after a second has begun, that would run unmarked.
func TestAJournalWriteThatLandsLateChangesNothing(t *testing.T) {
	t.Parallel()
	r, tap := open(t).tapped()
	c := r.spinning(store.Request{})
	require.NoError(t, r.BeginStep(t.Context(), c, "pay"))
	sent := named("update", tap.during(func() { require.NoError(t, r.AbandonStep(t.Context(), c, "pay")) }))
	require.NoError(t, r.BeginStep(t.Context(), c, "pay"))

	require.Len(t, sent, 1)
	require.NoError(t, r.db.RunCommand(t.Context(), explainable(t, sent[0])[0]).Err())
	assert.Equal(t, []string{"pay"}, r.get(c.Signal.ID).StepsBegun)
}

func TestEveryEndingOfAStepInDoubtIsAReview(t *testing.T) {
	t.Parallel()
	r := open(t)
	for name, end := range map[string]func(*store.Claim){
		"failure":   func(c *store.Claim) { r.fail(c, forGood) },
		"release":   func(c *store.Claim) { r.release(c) },
		"unstarted": func(c *store.Claim) { require.NoError(t, second(r.ReleaseUnstarted(t.Context(), c, ""))) },
		"snooze":    func(c *store.Claim) { r.snooze(c, 0) },
		"reclaim":   func(c *store.Claim) { r.reclaim(c) },
		"cancel":    func(c *store.Claim) { r.cancel(c.Signal.ID); r.release(c) },
		"version 1 puts it back": func(c *store.Claim) {
			r.set(bson.M{"phase": store.Pending, "token": "$$REMOVE"}, c.Signal.ID)
			assert.Empty(t, r.claim(store.ClaimRequest{}))
		},
	} {
		c := r.spinning(store.Request{MaxAttempts: 1})
		require.NoError(t, r.BeginStep(t.Context(), c, "pay"))
		require.ErrorIs(t, r.Complete(t.Context(), c), store.ErrStepInDoubt, name)
		end(c)
		signal := r.get(c.Signal.ID)
		assert.True(t, signal.Phase == store.Timeout && signal.RequiresManualReview, name)
		assert.Contains(t, signal.History[0].Error, `"pay"`, name)
	}
}

func TestRunningAStepInDoubtAgainNeedsConsent(t *testing.T) {
	t.Parallel()
	r := open(t)
	c := r.spinning(store.Request{})
	r.finishStep(c, "reserve", "1")
	require.NoError(t, r.BeginStep(t.Context(), c, "pay"))
	r.release(c)
	retry := func(stepsDone ...string) store.Report {
		report, err := r.Act(t.Context(), store.Decision{Action: store.ActionRetry, Filter: store.Filter{Review: true}, StepsDone: stepsDone})
		require.NoError(t, err)
		return report
	}
	require.ErrorIs(t, retry().Refusal, store.ErrNoConsent)
	require.ErrorContains(t, retry("pya").Refusal, `no step "pya" in doubt`)
	require.NoError(t, retry("pay").Refusal)

	c = r.next()
	signal := c.Signal
	require.Equal(t, []string{"reserve", "pay"}, stepNames(signal))
	assert.True(t, signal.Steps[1].Settled)
	assert.Equal(t, []string{"pay"}, signal.Actions[0].StepsDone)

	r.fail(r.ack(c), forGood)
	report, err := r.Act(t.Context(), store.Decision{Action: store.ActionRetry, All: true, FromStart: true})
	require.NoError(t, err)
	require.ErrorIs(t, report.Refusal, store.ErrNoConsent, "from the start, the finished once step would begin again")
	assert.Equal(t, []int{1, 0}, []int{report.Reruns.Count, report.Reruns.AtMostOnce})
	requireInvalid(t, second(r.Act(t.Context(), store.Decision{Action: store.ActionCancel, All: true, FromStart: true})), "fromStart")
}

func TestASignalThatHasLostAStepDoesNotSpin(t *testing.T) {
	t.Parallel()
	r := open(t)
	c := r.spinning(store.Request{})
	r.finishStep(c, "pay", "1")
	r.finishStep(c, "mail", "2")
	r.release(c)
	require.NoError(t, second(r.db.Collection(schema.Journal).DeleteOne(t.Context(), bson.M{"step.name": "pay"})))

	assert.Empty(t, r.claim(store.ClaimRequest{}))
	signal := r.get(c.Signal.ID)
	assert.True(t, signal.RequiresManualReview)
	assert.Contains(t, signal.Damage, "missing from the journal")
	require.NoError(t, second(r.Act(t.Context(), store.Decision{Action: store.ActionRetry, Filter: store.Filter{Review: true}, FromStart: true})))
	assert.Empty(t, r.next().Signal.Steps)
}

func TestAReaderNeverMissesACheckpointThatIsBeingReplaced(t *testing.T) {
	t.Parallel()
	writer := open(t)
	reader, tap := writer.tapped()
	c := writer.spinning(store.Request{})
	writer.checkpoint(c, "1")
	tap.before(func(command bson.Raw) bool {
		_, collection := nameOf(command)
		if collection == schema.Journal {
			writer.checkpoint(c, "2")
			writer.until("the first is deleted", func() bool { return writer.countIn(schema.Journal) == 1 })
		}
		return collection == schema.Journal
	})
	signal := reader.get(c.Signal.ID)
	assert.Empty(t, signal.Damage)
	assert.Equal(t, "2", string(signal.Checkpoint))
}

func TestKeysAndJournalsLastAsLongAsTheirSignals(t *testing.T) {
	t.Parallel()
	r := open(t)
	req := store.Request{IdempotencyKey: "k"}
	c := r.spinning(req)
	r.checkpoint(c, "1")
	r.complete(c)
	left := func() []int { return []int{r.countIn(schema.IdempotencyKeys), r.countIn(schema.Journal)} }
	sweepLater := func() {
		for _, name := range []string{schema.IdempotencyKeys, schema.Journal} {
			require.NoError(t, second(r.db.Collection(name).UpdateMany(t.Context(), bson.M{}, []bson.M{{"$set": bson.M{"checkAt": ago(time.Minute)}}})))
		}
		r.sweep()
	}
	sweepLater()
	assert.Equal(t, []int{1, 1}, left(), "the signal is still stored")

	require.NoError(t, second(r.signals().DeleteMany(t.Context(), bson.M{})))
	r.sweep()
	assert.Equal(t, store.Result{ID: c.Signal.ID, Duplicate: true, OccurrenceCount: 1}, r.submit(req), "its time has not come")
	sweepLater()
	assert.Equal(t, []int{0, 0}, left())
	assert.False(t, r.submit(req).Duplicate)
}
