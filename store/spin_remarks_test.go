package store_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/store"
)

func (r *rig) snooze(c *store.Claim, delay time.Duration) store.Phase {
	r.t.Helper()
	phase, err := r.Snooze(r.t.Context(), c, delay)
	require.NoError(r.t, err)
	return phase
}

func TestAnOutputNeverUndoesTheSuccess(t *testing.T) {
	t.Parallel()
	r := open(t)
	for output, cause := range map[string]string{
		`{ "$set": 1 }`: "", quoted(store.MaxOutputBytes): "", quoted(20 << 20): "256 KiB", "\"\xff\"": "UTF-8", "{": "not JSON", "": "not JSON",
	} {
		c := r.spinning(store.Request{})
		dropped := c.SetOutput([]byte(output))
		signal := r.get(r.complete(c))
		assert.Equal(t, store.Completed, signal.Phase)
		assert.Equal(t, dropped, signal.OutputDropped)
		if cause != "" {
			assert.Contains(t, dropped, cause)
			assert.ErrorContains(t, second(store.OutputOf[string](signal)), cause)
			output = ""
		}
		assert.Equal(t, output, string(signal.Output))
	}
}

func TestCompletionsThatGoTogetherKeepTheirOwnOutputs(t *testing.T) {
	t.Parallel()
	r := open(t)
	r.submitN(64, plain)
	claims, want := r.claimAll(store.ClaimRequest{Max: 64, Acknowledge: true}), map[string]string{}
	for i, c := range claims {
		if want[c.Signal.ID] = []string{"", quoted(2 + i), quoted(100_000 + i)}[i%3]; i%3 > 0 {
			c.SetOutput([]byte(want[c.Signal.ID]))
		}
	}
	r.complete(claims...)
	claims[1].SetOutput([]byte("0"))
	r.complete(claims[1])
	for id, output := range want {
		assert.Equal(t, output, string(r.get(id).Output))
	}
}

func TestProgressAndTheLogAreTheOwnersToWrite(t *testing.T) {
	t.Parallel()
	r, tap := open(t).tapped()
	c := r.spinning(store.Request{})
	save := func() int {
		return len(named("update", tap.during(func() { require.NoError(t, r.SaveProgress(t.Context(), c)) })))
	}
	requireInvalid(t, c.SetProgress(store.Progress{Done: -1}), "progress")
	require.NoError(t, c.SetProgress(store.Progress{Done: 1, Total: 3, Note: "$rows\xff"}))
	assert.Equal(t, []int{1, 0}, []int{save(), save()}, "only news is written")
	assert.Equal(t, store.Progress{Done: 1, Total: 3, Note: "$rows\uFFFD"}, r.get(c.Signal.ID).Progress)

	require.NoError(t, c.SetProgress(store.Progress{Done: 2, Total: 3}))
	c.SetLog(strings.Repeat("é", store.MaxLogBytes) + "end")
	c.SetOutput([]byte("1"))
	r.fail(c, atOnce)
	r.ack(r.next())
	require.NoError(t, c.SetProgress(store.Progress{Done: 3}))
	save()
	signal := r.get(c.Signal.ID)
	assert.Equal(t, store.Progress{Done: 2, Total: 3}, signal.Progress)
	assert.Equal(t, strings.Repeat("é", store.MaxLogBytes/2-2)+"end", signal.Log)
	assert.Nil(t, signal.Output, "only a completion has one")
}

func TestSnoozesCostNothingAndLeaveTheDocumentBounded(t *testing.T) {
	t.Parallel()
	r := open(t)
	c := r.spinning(store.Request{AtMostOnce: true, MaxAttempts: 1})
	var sizes []int
	for range 40 {
		require.Equal(t, store.Pending, r.snooze(c, 0))
		raw, err := r.signals().FindOne(t.Context(), bson.M{}).Raw()
		require.NoError(t, err)
		c, sizes = r.ack(r.next()), append(sizes, len(raw))
	}
	assert.Equal(t, sizes[25], sizes[39])
	assert.False(t, r.get(c.Signal.ID).StartedAt.IsZero())

	r.snooze(c, time.Hour)
	r.snooze(c, time.Hour)
	signal := r.get(c.Signal.ID)
	assert.Equal(t, []int{0, 41, 0}, []int{signal.Attempt, int(signal.Snoozes), len(signal.History)})
	assert.WithinDuration(t, signal.CreatedAt.Add(time.Hour), signal.RunAt, time.Minute)
	assert.Empty(t, r.claim(store.ClaimRequest{}))
}

func TestACancelOrExpiryWinsOverASnooze(t *testing.T) {
	t.Parallel()
	r := open(t)
	c := r.spinning(store.Request{AtMostOnce: true})
	r.cancel(c.Signal.ID)
	assert.Equal(t, store.Cancelled, r.snooze(c, 0))

	idle, halfDone := r.spinning(store.Request{StartWithin: time.Hour}), r.spinning(store.Request{StartWithin: time.Hour})
	r.finishStep(halfDone, "pay", "1")
	r.snooze(idle, time.Minute)
	r.snooze(halfDone, time.Minute)
	r.set(bson.M{"startBy": ago(time.Second)}, idle.Signal.ID, halfDone.Signal.ID)
	r.sweep()
	assert.Equal(t, store.CancelExpired, r.get(idle.Signal.ID).CancelReason)
	assert.Equal(t, store.Pending, r.get(halfDone.Signal.ID).Phase)
}
