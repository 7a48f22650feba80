package gateway

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
)

func TestOnlyALargeAckWaitsForRoom(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	r.add(`{"queue":"small","payload":"little"}`)
	r.add(`{"queue":"large","payload":` + quoted(100_000) + `}`)
	r.add(`{"queue":"large","payload":` + quoted(100_000) + `}`)
	small, spinning, large := r.take("small"), r.take("large"), r.take("large")
	as[store.Signal](r.under(spinning, "ack"), 200)
	const all = 32 * mebibyte
	require.NoError(t, r.acks.memory.Acquire(r.patiently(), all))

	answer := make(chan response, 1)
	go func() { answer <- r.under(large, "ack") }()
	require.Eventually(t, func() bool { return !r.acks.memory.TryAcquire(0) }, patience, glance, "the ack joins the line")
	require.False(t, r.signal(large.Signal.ID).Acknowledged)
	require.JSONEq(t, `"little"`, string(as[store.Signal](r.under(small, "ack"), 200).Payload))
	as[renewal](r.under(spinning, "heartbeat"), 200)
	as[ending](r.under(spinning, "complete"), 200)

	r.acks.memory.Release(all)
	require.Equal(t, large.Signal.Payload, as[store.Signal](<-answer, 200).Payload)
	require.NoError(t, r.acks.memory.Acquire(r.patiently(), all))
}

func TestEveryCallGivesItsRoomBack(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	id := r.add(`{"payload":` + quoted(100_000) + `}`)
	r.post("/signals", `{"nonsense":`+quoted(100_000)+`}`).refused(400, codeInvalid)
	r.signal(id)
	r.get("/signals/absent").refused(404, codeNotFound)
	r.post("/signals/"+id+"/retry", "").refused(409, codeWrongPhase)
	r.find("")
	r.get("/signals?limit=5000").refused(400, codeInvalid)
	for _, page := range []string{"/signals", "/review", "/signals/" + id, "/"} {
		require.Equal(t, 200, r.do("GET", page, nil).status, page)
	}
	require.NoError(t, r.submissions.storing.Acquire(r.patiently(), maxSubmissionBody))
	require.NoError(t, r.actions.memory.Acquire(r.patiently(), 64*mebibyte))
	require.NoError(t, r.listings.memory.Acquire(r.patiently(), 192*mebibyte))
}

func TestAListIsEncodedAsAWholeWouldBe(t *testing.T) {
	signals := []store.Signal{{ID: "a", Payload: json.RawMessage(`[ [], "<b>" ]`)}, {ID: "b", Payload: json.RawMessage(`1`)}}
	for _, v := range []any{
		store.Page{Signals: []store.Signal{}}, store.Page{Signals: signals[:1]}, store.Page{Signals: signals, Next: "[]"},
		grants{[]grant{}}, grants{[]grant{{Token: "t", Signal: signals[0]}, {Signal: signals[1]}}},
	} {
		var whole bytes.Buffer
		require.NoError(t, encodeTo(&whole, v))
		got, err := encode(v)
		require.NoError(t, err)
		require.Equal(t, whole.String(), string(got))
	}
}
