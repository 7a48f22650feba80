package gateway

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
)

func TestFindingAndCounting(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	order := r.add(`{"kind":"charge","labels":{"shop":"a,b","tier":"gold"},"payload":{"order":10432}}`)
	as[ending](r.under(r.begin(), "fail", `"error":"Connection refused"`, `"permanent":true`), 200)
	r.add(`{"kind":"mail","labels":{"tier":"gold"}}`)
	for _, query := range []string{"kind=charge", "label=tier=gold&label=shop=a,b", "payload=10432", "lastError=connection", "text=REFUSED"} {
		require.Equal(t, []string{order}, ids(r.find(query)), query)
	}

	plain := as[page](r.get("/signals"), 200)
	require.Nil(t, plain.Count)
	require.Nil(t, plain.Scan)
	require.Equal(t, &store.Count{Signals: 2}, as[page](r.get("/signals?label=tier=gold&limit=1&count=true"), 200).Count)
	require.Equal(t, 2, as[page](r.get("/signals?payload=none"), 200).Scan.Examined)
	require.Equal(t, "count", r.get("/signals?count=many").refused(400, codeInvalid).Field)
	require.Equal(t, "label", r.get("/signals?label=tier").refused(400, codeInvalid).Field)
}

func TestRunNowAndDelete(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	id := r.add(`{"delay":"6h"}`)
	typed := "/signals/" + strings.ToLower(id) + "%20"
	r.delete(typed, "").refused(409, codeWrongPhase)
	as[store.Signal](r.post(typed+"/run-now", ""), 200)
	as[ending](r.under(r.begin(), "complete"), 200)
	require.Equal(t, id, as[store.Signal](r.get(typed+"?wait=1m"), 200).ID)
	as[inputs](r.get(typed+"/inputs"), 200)

	r.delete(typed, `{"fence":0}`).refused(409, codeChanged)
	r.post(typed+"/delete", "").refused(404, codeNoRoute)
	require.Equal(t, deletion{id, true}, as[deletion](r.delete(typed, `{"fence":1,"phase":"Completed"}`), 200))
	r.get(typed).refused(404, codeNotFound)
	r.delete(typed, "").refused(404, codeNotFound)
}

func TestStatsAreJudgedByTheGatewaysSettingsUntilADistributorHasItsOwn(t *testing.T) {
	t.Parallel()
	r := start(t, Config{ReclaimAlert: 0.5, Timing: store.Timing{Heartbeat: time.Second}})
	stats := as[store.Stats](r.get("/stats"), 200)
	require.True(t, stats.Unswept)
	require.Equal(t, 0.5, stats.Standards.ReclaimAlert)
	require.Equal(t, store.Duration(time.Second), stats.Standards.Heartbeat)
}
