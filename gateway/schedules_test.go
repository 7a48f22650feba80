package gateway

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

func TestASchedulesLife(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	require.JSONEq(t, `{"schedules":[]}`, r.get("/schedules").body)

	const path, payload = "/schedules/backup", `{"n":12345678901234567890,"html":"<b>"}`
	const body = `{"cron":"30 2 29 2 *","zone":"Europe/Paris","overlap":"allow","request":{"queue":"q","group":"acme","maxRun":"1h","payload":` + payload + `}}`
	answer := r.put(path, body)
	set := as[wire.Schedule](answer, 200)
	require.Contains(t, answer.body, payload)
	require.Equal(t, "once", set.Missed)
	require.Equal(t, time.Hour, set.Request.MaxRun)
	require.Equal(t, "02-29 01:30", set.NextAt.UTC().Format("01-02 15:04"))
	require.Equal(t, set, as[wire.Schedule](r.put(path, body), 200))
	require.Equal(t, set, as[wire.Schedule](r.get(path), 200))
	require.Equal(t, []wire.Schedule{set}, as[schedules](r.get("/schedules"), 200).Schedules)

	paused := as[wire.Schedule](r.post(path+"/pause", ""), 200)
	require.True(t, paused.Paused)
	require.Zero(t, paused.NextAt)
	require.Equal(t, set, as[wire.Schedule](r.post(path+"/resume", ""), 200))

	id := as[result](r.post(path+"/run", ""), 201).ID
	signal := r.take("q").Signal
	require.Equal(t, []string{id, "backup", "acme", payload}, []string{signal.ID, signal.Schedule, signal.Group, string(signal.Payload)})
	require.Equal(t, id, as[wire.Schedule](r.get(path), 200).LastSignal)

	as[wire.ScheduleRemoval](r.do(http.MethodDelete, apiRoot+path, nil), 200)
	for _, got := range []response{
		r.get(path), r.do(http.MethodDelete, apiRoot+path, nil), r.post(path+"/pause", ""), r.post(path+"/resume", ""), r.post(path+"/run", ""),
	} {
		got.refused(404, codeNotFound)
	}
	require.Equal(t, store.Processing, r.signal(id).Phase)
}

func TestBadSchedulesAreNamedAndStoreNothing(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	for body, field := range map[string]string{
		``:                                                "body",
		`{}`:                                              "cron",
		`{"cron":"61 * * * *"}`:                           "cron",
		`{"cron":"0 0 30 2 *"}`:                           "cron",
		`{"cron":"@daily","every":"1h"}`:                  "every",
		`{"cron":"@daily","zone":"Mars/Ares"}`:            "zone",
		`{"every":60}`:                                    "every",
		`{"every":"1ms"}`:                                 "every",
		`{"every":"1h","missed":"some"}`:                  "missed",
		`{"every":"1h","overlap":true}`:                   "overlap",
		`{"every":"1h","queue":"q"}`:                      "queue",
		`{"every":"1h","request":[]}`:                     "request",
		`{"every":"1h","request":{"n":1}}`:                "request.n",
		`{"every":"1h","request":{"queue":"$"}}`:          "request.queue",
		`{"every":"1h","request":{"idempotencyKey":"k"}}`: "request.idempotencyKey",
	} {
		require.Equal(t, field, r.put("/schedules/s", body).refused(400, codeInvalid).Field, body)
	}
	require.Equal(t, "name", r.put("/schedules/a%20b", `{"every":"1h"}`).refused(400, codeInvalid).Field)
	require.Empty(t, as[schedules](r.get("/schedules"), 200).Schedules)
}
