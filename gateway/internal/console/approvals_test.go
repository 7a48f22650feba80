package console_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/gateway"
	"github.com/signal-spindle/spindle/store"
)

// decisionsOn returns where a page's Approve and Reject buttons for a signal post.
func decisionsOn(p page, id string) (approve, reject string) {
	p.t.Helper()
	return p.find(`action="(/approve\?id=` + id + `[^"]*)"`), p.find(`formaction="(/cancel\?id=` + id + `[^"]*)"`)
}

func TestApprovingAndRejectingRecordTheReason(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{})
	refund := r.submit(store.Request{Kind: "refund", Group: "acme", NeedsApproval: true, Payload: json.RawMessage(`{"amount":900}`)})
	wipe := r.submit(store.Request{Queue: "ops", Kind: "wipe", NeedsApproval: true})
	r.submit(store.Request{Kind: "routine"})

	list := r.get("/approvals").says(200, "default · acme", `{"amount":900}`, "wipe", "Oldest default 1", "ops 1")
	require.NotContains(t, list.text(), "routine")
	require.NotContains(t, r.get("/approvals?queue=ops").says(200, "Awaiting approval in ops", "wipe").text(), "refund")

	approve, _ := decisionsOn(list, refund)
	r.post(approve, "reason=the+parcel+was+lost").says(303, "Approve: 1 signal changed")
	_, reject := decisionsOn(r.get("/signals/"+wipe).says(200, "It does not start until you approve it"), wipe)
	r.post(reject, "reason=wrong+host").says(303, "1 signal changed")

	require.Equal(t, []store.Phase{store.Pending, store.Cancelled}, r.phases(refund, wipe))
	require.NotContains(t, r.get("/signals/"+refund).says(200, "approve, by", "the parcel was lost").body, `action="/approve`)
	r.get("/signals/"+wipe).says(200, "cancel, by", "wrong host")
	require.NotContains(t, r.get("/approvals").says(200, "Nothing awaits approval").text(), "By queue")
}

func TestADecisionOnAStalePageChangesNothing(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{})
	approved, rejected := r.submit(store.Request{NeedsApproval: true}), r.submit(store.Request{NeedsApproval: true})
	stale := r.get("/approvals")
	_, err := r.store.Approve(t.Context(), approved)
	require.NoError(t, err)
	_, err = r.store.Cancel(t.Context(), rejected)
	require.NoError(t, err)

	_, reject := decisionsOn(stale, approved)
	r.post(reject, "").says(303, "0 signals changed, 1 skipped")
	approve, _ := decisionsOn(stale, rejected)
	r.post(approve, "").says(303, "0 signals changed, 1 skipped")
	require.Equal(t, []store.Phase{store.Pending, store.Cancelled}, r.phases(approved, rejected))
}

func TestApprovingAllTakesOnlyWhatItsDryRunCounted(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{})
	counted, elsewhere := r.submit(store.Request{Queue: "a", NeedsApproval: true}), r.submit(store.Request{Queue: "b", NeedsApproval: true})
	dryRun := r.post(r.get("/approvals?queue=a").find(`formaction="([^"]*)">Approve all`), "").says(200, "Approve 1 signal?")
	later := r.submit(store.Request{Queue: "a", NeedsApproval: true})

	form := url.Values{"confirmed": {"yes"}, "seen": {dryRun.find(`name="seen" value="(.*?)"`)}}
	r.post(dryRun.find(`id="confirm".* action="(.*?)"`), form.Encode()).says(303, "1 signal changed")
	require.Equal(t, []store.Phase{store.Pending, store.Waiting, store.Waiting}, r.phases(counted, elsewhere, later))

	r.get("/signals?phase=Waiting").says(200, "Approve all that match")
	require.NotContains(t, r.get("/signals?phase=Pending").says(200, "Cancel all that match").text(), "Approve all")
}

func TestApprovalsArePaged(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{})
	requests := make([]store.Request, 53)
	for i := range requests {
		requests[i] = store.Request{NeedsApproval: true, Fingerprint: fmt.Sprint("change-", i)}
	}
	_, err := r.store.SubmitBatch(t.Context(), requests)
	require.NoError(t, err)

	row := regexp.MustCompile(`<tr id="signal-`)
	newest := r.get("/approvals").says(200, "default 53")
	require.Len(t, row.FindAllString(newest.body, -1), 50)
	older := r.get(newest.find(`rel="next" href="(.*?)"`)).says(200, "Newest")
	require.Len(t, row.FindAllString(older.body, -1), 3)
	r.get("/approvals?queue="+url.QueryEscape("no spaces")).says(400, "Queue")
}
