package gateway

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
)

func TestList(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	require.JSONEq(t, `{"signals":[],"next":""}`, r.get("/signals").body)
	a, b, c := r.add(`{"queue":"a"}`), r.add(`{"queue":"b"}`), r.add(`{"queue":"b"}`)
	as[store.Signal](r.post("/signals/"+b+"/cancel", ""), 200)
	for query, want := range map[string][]string{
		"queue=&phase=&review=&limit=":    {c, b, a},
		"queue=b":                         {c, b},
		"phase=failed,CANCELLED":          {b},
		"phase=Pending&phase=Cancelled":   {c, b, a},
		"since=1h&queue=a":                {a},
		"since=2999-01-01T00:00:00+02:00": {},
		"id=" + a + "," + c:               {c, a},
		"phase=failed+cancelled":          {b},
		"review":                          {},
	} {
		require.Equal(t, want, ids(r.find(query)), query)
	}
	page := as[store.Page](r.get("/signals?limit=2"), 200)
	require.Equal(t, []string{c, b, a}, ids(append(page.Signals, r.find("after="+page.Next)...)))

	for _, query := range []string{"phase=Done", "limit=x", "limit=1001", "after=x", "since=then", "review=2", "status=Failed", "queue[$ne]=a"} {
		field, _, _ := strings.Cut(query, "=")
		require.Equal(t, field, r.get("/signals?"+query).refused(400, codeInvalid).Field)
	}
	r.get("/signals?queue=%zz").refused(400, codeInvalid)
}

func TestRetryAndCancel(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	signal := "/signals/" + r.add(`{"fingerprint":"f"}`)
	r.post(signal+"/retry", "").refused(409, codeWrongPhase)
	require.Equal(t, store.Cancelled, as[store.Signal](r.post(signal+"/cancel", ""), 200).Phase)
	r.post(signal+"/cancel", "").refused(409, codeWrongPhase)

	twin := "/signals/" + r.add(`{"fingerprint":"f"}`)
	r.post(signal+"/retry", "").refused(409, codeActiveTwin)
	as[store.Signal](r.post(twin+"/cancel", "{}"), 200)
	require.Equal(t, store.Pending, as[store.Signal](r.post(signal+"/retry", ""), 200).Phase)

	for _, ignored := range []string{"null", "comment=x", `{"comment":"x"}`, "[]"} {
		as[store.Signal](r.post(signal+"/cancel", ignored), 200)
		as[store.Signal](r.post(signal+"/retry", ignored), 200)
	}

	r.post("/signals/nothing/retry", "").refused(404, codeNotFound)
	r.post("/signals/nothing/cancel", "").refused(404, codeNotFound)
}

func TestPauseAndResume(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	require.Contains(t, r.get("/stats").body, `"queues":[],"workers":[],"lastSweepAt":null`)
	require.Equal(t, queueState{"q", true, true}, as[queueState](r.post("/queues/q/pause", ""), 200))
	require.Equal(t, queueState{"q", true, false}, as[queueState](r.post("/queues/q/pause", ""), 200))
	id := r.add(`{"queue":"q"}`)
	require.Empty(t, as[grants](r.post("/claims", `{"worker":"w","queue":"q"}`), 200).Claims)
	queue := as[store.Stats](r.get("/stats"), 200).Queues[0]
	require.True(t, queue.Paused)
	require.EqualValues(t, 1, queue.Phases[store.Pending])

	require.Equal(t, queueState{"q", false, true}, as[queueState](r.post("/queues/q/resume", ""), 200))
	require.Equal(t, id, r.take("q").Signal.ID)
	r.post("/queues/$q/pause", "").refused(400, codeInvalid)
}

func TestAnActionThatSaysWhatWasSeenIsSafeToResend(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	signal := "/signals/" + r.add(`{"atMostOnce":true}`)
	intoReview := func() {
		g := r.take("default")
		as[store.Signal](r.under(g, "ack"), 200)
		require.Equal(t, store.Timeout, as[ending](r.under(g, "release"), 200).Phase)
	}
	intoReview()
	const retry = `{"fence":1,"phase":"timeout","reason":"it never arrived"}`
	as[store.Signal](r.post(signal+"/retry", retry), 200)
	r.post(signal+"/retry", retry).refused(409, codeChanged)
	intoReview()
	r.post(signal+"/retry", retry).refused(409, codeChanged)
	r.post(signal+"/cancel", `{"fence":2,"phase":"Processing"}`).refused(409, codeChanged)
	r.post(signal+"/cancel", `{"fence":0}`).refused(409, codeChanged)
	r.post(signal+"/reclaim", "").refused(409, codeWrongPhase)
	for body, field := range map[string]string{
		`{"fense":2}`: "fense", `{"fence":-1}`: "fence", `{"fence":"2"}`: "fence", `{"phase":"Done"}`: "phase",
		`{"ifFence":1}`: "ifFence", `fence=1`: "body", `{"fence":1`: "body",
	} {
		require.Equal(t, field, r.post(signal+"/mark-done", body).refused(400, codeInvalid).Field)
	}

	done := as[store.Signal](r.post(signal+"/mark-done", `{"fence":2}`), 200)
	require.Equal(t, store.Completed, done.Phase)
	require.Equal(t, []store.ActionRecord{
		{Action: store.ActionRetry, Actor: "local", Reason: "it never arrived", At: done.Actions[0].At},
		{Action: store.ActionMarkDone, Actor: "local", At: done.Actions[1].At},
	}, done.Actions)
}

func TestAClaimerCanSayThatItNeverBegan(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	signal := "/signals/" + r.add(`{"atMostOnce":true}`)
	g := r.take("default")
	as[store.Signal](r.under(g, "ack"), 200)
	require.Equal(t, store.Pending, as[ending](r.under(g, "release", `"notStarted":true`), 200).Phase)

	g = r.take("default")
	as[store.Signal](r.post(signal+"/cancel", ""), 200)
	r.under(g, "ack").refused(409, codeClaimLost)
	require.Equal(t, store.Cancelled, r.signal(g.Signal.ID).Phase)
}

func TestARetryCanSettleAStepOrStartAfresh(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	signal := "/signals/" + r.add(`{}`)
	g := r.begin()
	claim, err := r.store.FindClaim(t.Context(), g.Signal.ID, g.Token)
	require.NoError(t, err)
	require.NoError(t, r.store.BeginStep(t.Context(), claim, "pay"))
	r.under(g, "complete").refused(409, codeWrongPhase)
	require.Equal(t, store.Timeout, as[ending](r.under(g, "fail"), 200).Phase)

	for _, c := range []struct{ action, body, field string }{
		{"cancel", `{"fromStart":true}`, "fromStart"},
		{"mark-done", `{"stepsDone":["pay"]}`, "stepsDone"},
		{"retry", `{"stepsDone":"pay"}`, "stepsDone"},
		{"retry", `{"stepDone":"pay"}`, "stepDone"},
		{"retry", `{"from_start":true}`, "from_start"},
		{"retry", `fromStart=true`, "body"},
	} {
		require.Equal(t, c.field, r.post(signal+"/"+c.action, c.body).refused(400, codeInvalid).Field)
	}
	r.post(signal+"/retry", `{"stepsDone":["ship"]}`).refused(409, codeWrongPhase)
	steps := as[store.Signal](r.post(signal+"/retry", `{"stepsDone":["pay"]}`), 200).Steps
	require.Len(t, steps, 1)
	require.True(t, steps[0].Settled)

	g = r.begin()
	require.Equal(t, steps, g.Signal.Steps)
	as[ending](r.under(g, "fail", `"permanent":true`), 200)
	require.Empty(t, as[store.Signal](r.post(signal+"/retry", `{"fromStart":true}`), 200).Steps)
}
