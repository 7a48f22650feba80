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
