package gateway

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store"
)

// claimNow returns what a queue has to give, without waiting.
func (r *rig) claimNow(queue string) []grant {
	r.t.Helper()
	return as[grants](r.post("/claims", `{"worker":"w","max":100,"queue":"`+queue+`"}`), 200).Claims
}

func actionsOf(s store.Signal) []store.Action {
	return seq.Map(s.Actions, func(record store.ActionRecord) store.Action { return record.Action })
}

func TestNothingRunsBeforeItsApproval(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	id := r.add(`{"needsApproval":true,"group":"acme"}`)
	waiting := r.signal(id)
	require.Equal(t, store.Waiting, waiting.Phase)
	require.Equal(t, []store.Prerequisite{store.ForApproval}, waiting.WaitingFor)
	r.post("/signals/"+id+"/retry", "").refused(409, codeWrongPhase)
	require.Empty(t, r.claimNow(""))

	approved := as[store.Signal](r.post("/signals/"+id+"/approve", `{"reason":"checked"}`), 200)
	require.Equal(t, store.Pending, approved.Phase)
	require.NotZero(t, approved.ApprovedAt)
	require.Equal(t, "checked", approved.Actions[0].Reason)
	require.Equal(t, "acme", r.take("").Signal.Group)

	r.post("/signals/"+id+"/approve", "").refused(409, codeWrongPhase)
	r.post("/signals/nothing/approve", "").refused(404, codeNotFound)
	require.Equal(t, "needsApproval", r.post("/signals", `{"needsApproval":"yes"}`).refused(400, codeInvalid).Field)
	require.Equal(t, "group", r.post("/signals", `{"group":"a\u0000"}`).refused(400, codeInvalid).Field)
}

func TestACancelledSignalCannotBeApproved(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	id := r.add(`{"needsApproval":true}`)
	as[store.Signal](r.post("/signals/"+id+"/cancel", ""), 200)
	r.post("/signals/"+id+"/approve", "").refused(409, codeWrongPhase)
	require.Equal(t, store.Cancelled, r.signal(id).Phase)
	require.Empty(t, r.claimNow(""))
}

func TestOfAnApprovalAndARejectionThatRaceOneWins(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	var approved []string
	for range 20 {
		id := r.add(`{"needsApproval":true}`)
		var approve, cancel response
		var racers sync.WaitGroup
		// Without the phase, a cancel that came second would rightly cancel the approved signal.
		racers.Go(func() { approve = r.post("/signals/"+id+"/approve", `{"phase":"Waiting"}`) })
		racers.Go(func() { cancel = r.post("/signals/"+id+"/cancel", `{"phase":"Waiting"}`) })
		racers.Wait()
		require.ElementsMatch(t, []int{200, 409}, []int{approve.status, cancel.status}, "%s%s", approve.body, cancel.body)

		phase, winner := store.Cancelled, store.ActionCancel
		if approve.status == 200 {
			phase, winner, approved = store.Pending, store.ActionApprove, append(approved, id)
		}
		signal := r.signal(id)
		require.Equal(t, phase, signal.Phase)
		require.Equal(t, []store.Action{winner}, actionsOf(signal))
	}
	var claimed []string
	for len(claimed) < len(approved) {
		claimed = append(claimed, r.take("").Signal.ID)
	}
	require.ElementsMatch(t, approved, claimed)
	require.Empty(t, r.claimNow(""))
}

func TestARequestForApprovalIsNotAbsorbedByASignalThatNeededNone(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	holder := r.add(`{"fingerprint":"f"}`)
	r.post("/signals", `{"fingerprint":"f","needsApproval":true}`).refused(409, codeActiveTwin)

	p := r.post("/signals", `[{},{"fingerprint":"f","needsApproval":true},{"fingerprint":"g","needsApproval":true}]`).refused(409, codeActiveTwin)
	require.Equal(t, "[1].needsApproval", p.Field)
	require.Equal(t, []status{created, rejected, created}, fates(p.Results))
	require.Equal(t, store.Waiting, r.signal(p.Results[2].ID).Phase)
	require.EqualValues(t, 1, r.signal(holder).Deduplication.OccurrenceCount)

	alone := r.post("/signals", `[{"fingerprint":"f","needsApproval":true}]`).refused(409, codeActiveTwin)
	require.Equal(t, []status{rejected}, fates(alone.Results))
}

func TestTheAdaptersCanAskForApproval(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	alert := func(name, status string) string {
		return fmt.Sprintf(`{"labels":{"alertname":%q},"status":%q,"startsAt":"2020-01-01T00:00:00Z"}`, name, status)
	}
	first := as[results](r.post("/signals/prometheus", `{"alerts":[`+alert("held", "firing")+","+alert("over", "firing")+`]}`), 200).Results

	body := `{"alerts":[` + alert("over", "resolved") + "," + alert("held", "firing") + "," + alert("new", "firing") + `]}`
	all := as[results](r.post("/signals/prometheus?needsApproval&onResolved=cancel", body), 200).Results
	require.Equal(t, []status{cancelled, rejected, created}, fates(all))
	require.Equal(t, first[1].ID, all[0].ID)
	require.Contains(t, all[1].Error, store.ErrActiveTwin.Error())
	require.Equal(t, store.Waiting, r.signal(all[2].ID).Phase)

	event := fixture(t, "event-v1")
	id := as[result](r.post("/signals/kubernetes-event?needsApproval=true", event), 201).ID
	require.True(t, slices.Contains(r.signal(id).WaitingFor, store.ForApproval))
	require.Equal(t, id, as[result](r.post("/signals/kubernetes-event?needsApproval=true", event), 202).ID)
	as[result](r.post("/signals/kubernetes-event?queue=q", event), 201)
	r.post("/signals/kubernetes-event?queue=q&needsApproval=true", event).refused(409, codeActiveTwin)
	require.Equal(t, "needsApproval", r.post("/signals/kubernetes-event?needsApproval=maybe", event).refused(400, codeInvalid).Field)
}
