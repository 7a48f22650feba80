package gateway

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/internal/testdb/proxy"
	"github.com/signal-spindle/spindle/store"
)

func quoted(bytes int) string { return `"` + strings.Repeat("x", bytes-2) + `"` }

func TestAnOutputIsStoredWithTheCompletion(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	for _, output := range []string{`{"n":12345678901234567890123,"token":"<b>\"}"}`, quoted(store.MaxOutputBytes)} {
		id, g := r.add(`{}`), r.begin()
		require.Equal(t, ending{Phase: store.Completed}, as[ending](r.under(g, "complete", `"output": `+output+"\r\n"), 200))
		require.Equal(t, ending{Phase: store.Completed}, as[ending](r.under(g, "complete", `"output":NaN`), 200), "a repeat changes nothing")
		require.Equal(t, output, string(r.signal(id).Output))
	}
}

func TestAnOutputThatCannotBeStoredStillCompletes(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	// With so little memory left, only a gateway that lets the output go by can succeed.
	require.True(t, r.results.memory.TryAcquire(63*mebibyte))
	for _, c := range []struct{ output, why string }{
		{quoted(20_000_000), "is 20000000 bytes long; the limit is 256 KiB"},
		{quoted(store.MaxOutputBytes + 1), "256 KiB"},
		{"\"caf\xe9\"", "UTF-8"},
		{`{"ratio":NaN}`, "not JSON"},
		{strings.Repeat("[", 20_000) + strings.Repeat("]", 20_000), "levels"},
	} {
		for _, form := range []string{`{"token":"TOKEN","output":OUTPUT}`, `{"output":OUTPUT,"token":"TOKEN"}`} {
			id, g := r.add(`{}`), r.begin()
			got := as[ending](r.post("/signals/"+id+"/complete", strings.NewReplacer("TOKEN", g.Token, "OUTPUT", c.output).Replace(form)), 200)
			require.Contains(t, got.OutputDropped, c.why)
			require.Equal(t, got, as[ending](r.under(g, "complete"), 200))

			signal := r.signal(id)
			require.Equal(t, ending{Phase: signal.Phase, OutputDropped: signal.OutputDropped}, got)
			require.Equal(t, store.Completed, signal.Phase)
			require.Equal(t, 1, signal.Attempt)
			require.Empty(t, signal.Output)
		}
	}
}

func TestBadRequestsUnderAClaimAreNamedAndChangeNothing(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	id, g := r.add(`{}`), r.take("")
	r.under(g, "checkpoint", `"checkpoint":1`).refused(409, codeNotAcknowledged)
	before := as[store.Signal](r.under(g, "ack"), 200)
	for _, c := range []struct{ action, fields, says string }{
		{"checkpoint", `"checkpoint":` + quoted(store.MaxCheckpointBytes+1), "checkpoint is 262145 bytes long"},
		{"checkpoint", `"checkpoint":` + quoted(3*mebibyte), "checkpoint is 3145728 bytes long"},
		{"checkpoint", "\"checkpoint\":\"\xff\"", "checkpoint is not valid UTF-8"},
		{"checkpoint", `"checkpont":1`, `did you mean "checkpoint"`},
		{"complete", `"output":1,"output":2`, "output is given twice"},
		{"complete", `"output":[1`, "ends too soon"},
		{"snooze", `"delay":null`, "delay is required"},
		{"snooze", `"delay":30`, "with a unit"},
		{"snooze", `"delay":"-1s"`, "delay must be from 0s"},
		{"heartbeat", `"progress":50`, "progress is refused: it must be a JSON object"},
		{"heartbeat", `"progress":{"done":0.5}`, "done must be a whole number"},
		{"heartbeat", `"progress":{"done":1e19}`, "done is out of range"},
		{"heartbeat", `"progress":{"done":-1}`, "progress must not be negative"},
		{"heartbeat", `"progress":{"totl":1}`, `did you mean "total"`},
	} {
		require.Contains(t, r.under(g, c.action, c.fields).refused(400, codeInvalid).Detail, c.says)
	}
	require.Equal(t, "checkpoint", r.under(g, "checkpoint").refused(400, codeInvalid).Field)
	r.under(g, "complete", `"other":`+quoted(maxCompletionBody+1)).refused(413, codeTooLarge)
	require.Equal(t, before, r.signal(id))
}

func TestAStaleOwnersCheckpointChangesNothing(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	r.add(`{}`)
	first := r.begin()
	as[saved](r.under(first, "checkpoint", `"checkpoint":50`), 200)
	as[ending](r.under(first, "fail", `"retryAfter":"1ms"`), 200)
	second := r.begin()
	r.under(first, "checkpoint", `"checkpoint":40`).refused(409, codeClaimLost)
	as[ending](r.under(second, "fail", `"retryAfter":"1ms"`), 200)
	r.under(second, "checkpoint", `"checkpoint":40`).refused(409, codeClaimLost)

	third := r.take("")
	require.Equal(t, "50", string(third.Signal.Checkpoint))
	require.Equal(t, "50", string(as[store.Signal](r.under(third, "ack"), 200).Checkpoint))
}

func TestAGrantIsChargedForItsCheckpointAndSteps(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	r.add(`{}`)
	g := r.begin()
	as[saved](r.under(g, "checkpoint", `"checkpoint":`+quoted(100_000)), 200)
	as[ending](r.under(g, "release"), 200)
	require.NoError(t, r.polls.memory.Acquire(r.patiently(), 128*mebibyte))
	r.post("/claims", `{"worker":"w","wait":"30s"}`).refused(503, codeOverloaded)

	require.Greater(t, sizeOf(store.Signal{Steps: []store.Step{{Result: json.RawMessage(quoted(1000))}}}), 1000)
}

func TestAHeartbeatBringsProgress(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	id, g := r.add(`{}`), r.begin()
	as[renewal](r.under(g, "heartbeat", `"progress":{"done":5e9,"total":9007199254740993,"note":"bytes \ud800"}`), 200)
	as[renewal](r.under(g, "heartbeat"), 200)
	want := store.Progress{Done: 5e9, Total: 9007199254740993, Note: "bytes \uFFFD"}
	require.Equal(t, want, r.signal(id).Progress)

	as[ending](r.under(g, "release"), 200)
	r.under(g, "heartbeat", `"progress":{"done":1}`).refused(409, codeClaimLost)
	require.Equal(t, want, r.signal(id).Progress)
}

func TestASnoozeCostsNoAttempt(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	id := r.add(`{"atMostOnce":true,"maxAttempts":1}`)
	for _, delay := range []string{`"delay":"0s"`, `"delay":"1h"`} {
		g := r.begin()
		for range 2 {
			require.Equal(t, store.Pending, as[ending](r.under(g, "snooze", delay), 200).Phase)
		}
	}
	signal := r.signal(id)
	require.Zero(t, signal.Attempt)
	require.EqualValues(t, 2, signal.Snoozes)
	require.GreaterOrEqual(t, signal.RunAt.Sub(signal.CreatedAt), time.Hour-time.Second)
}

func TestACheckpointThatStallsCannotUndoALaterOne(t *testing.T) {
	t.Parallel()
	link := testdb.Proxy(t)
	r := startOn(t, store.Config{URI: link.URI()}, Config{})
	id, claim := r.add(`{}`), r.begin()
	held, release, stalled := make(chan struct{}), make(chan struct{}), make(chan int)
	link.Set(proxy.Trap{Request: proxy.Command("insert"), Spring: func([]byte) bool { close(held); <-release; return true }})
	go func() { stalled <- r.under(claim, "checkpoint", `"checkpoint":1`).status }()
	<-held
	as[saved](r.under(claim, "checkpoint", `"checkpoint":2`), 200)
	close(release)
	require.Equal(t, 503, <-stalled)
	require.Equal(t, "2", string(r.signal(id).Checkpoint))
}
