package console_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/gateway"
	"github.com/signal-spindle/spindle/store"
)

// audited returns the newest page of the audit trail.
func (r *rig) audited() []store.AuditEntry {
	r.t.Helper()
	page, err := r.store.Audit(r.t.Context(), store.AuditFilter{}, "", 0)
	require.NoError(r.t, err)
	return page.Entries
}

func TestTheAuditPageSaysWhoDidWhatAndWhy(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{})
	r.get("/audit").says(200, "Nobody has changed anything yet")
	id := r.failed(store.Request{Kind: "charge"})
	r.schedule(store.Schedule{Name: "nightly", Every: time.Hour})
	r.limit("mail", store.Limits{Concurrency: 3})
	r.post("/retry?id="+id, "reason=the+bank+is+back").says(303)
	r.post("/pause?queue=mail", "reason=<b>spam</b>").says(303, "mail")
	r.post("/schedules/pause?name=nightly", "reason=holiday").says(303)
	r.post("/schedules/pause?name=nightly", "").says(303, "was not changed", "already paused")

	r.get("/audit").says(200, "retry charge "+id+" was Failed default local", "the bank is back", "pause the queue mail local", "<b>spam</b>",
		"pause-schedule schedule nightly default local", "holiday", "set-limits the queue", "a program")
	entries := func(p page) int { return strings.Count(p.says(200).body, `<tr id="entry-`) }
	for from, want := range map[string]int{"/signals/" + id: 1, "/limits": 1, "/schedules": 2} {
		require.Equal(t, want, entries(r.get(r.get(from).find(`href="(/audit\?.*?)"`))), from)
	}
	for query, want := range map[string]int{"actor=local+": 3, "queue=mail": 2, "action=retry&since=1h": 1, "actor=nobody": 0} {
		require.Equal(t, want, entries(r.get("/audit?"+query)), query)
	}
	for query, cause := range map[string]string{"action=explode": "Action must be", "since=soon": "Since must be", "after=x": "After must be", "who=x": "not a known"} {
		r.get("/audit?"+query).says(400, cause)
	}
}

func TestTheAuditPageIsPaged(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{})
	var queues []string
	for i := range 53 {
		queues = append(queues, fmt.Sprint("q", i))
	}
	r.post("/pause", "confirmed=yes&queue="+strings.Join(queues, ",")).says(303, "53 queues changed")
	newest := r.get("/audit?action=pause").says(200, "and 50 more")
	older := r.get(newest.find(`rel="next" href="(.*?)"`)).says(200, "Newest")
	require.Equal(t, []int{50, 3}, []int{strings.Count(newest.body, `<tr id="entry-`), strings.Count(older.body, `<tr id="entry-`)})
}
