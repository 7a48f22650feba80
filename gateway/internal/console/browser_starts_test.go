//go:build system

package console_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/gateway"
	"github.com/signal-spindle/spindle/store"
)

func TestBrowserShowsSchedulesApprovalsAndLimitsAtAnyWidth(t *testing.T) {
	r := start(t, gateway.Config{})
	long, queue := markup+strings.Repeat("W", 30), strings.Repeat("W", 128)
	payload, err := json.Marshal(long)
	require.NoError(t, err)
	id := r.submit(store.Request{Queue: queue, Kind: long, Group: long, Payload: payload, NeedsApproval: true, StartWithin: time.Hour})
	r.schedule(store.Schedule{Name: strings.Repeat("W", 60), Cron: "*/5 9-17 * * 1-5", Zone: "America/Argentina/Buenos_Aires", Request: store.Request{Queue: queue, Kind: long}})
	rate := store.Pace{Starts: 1000, Per: time.Second}
	r.limit(queue, store.Limits{Concurrency: 1000, Rate: rate, Burst: 100, GroupConcurrency: 100, GroupRate: rate, GroupBurst: 100})

	b := r.browse()
	for _, width := range []int64{1280, 1030, 360} {
		b.do(chromedp.EmulateViewport(width, 800))
		for path, text := range map[string]string{"/approvals": markup[1:], "/signals/" + id: markup[1:], "/schedules": markup[1:], "/limits": queue} {
			b.open(path)
			b.await(shows(text))
			assert.True(t, b.is(`!document.getElementById("injected") && document.title != "injected"`), path)
			assert.True(t, b.is(`document.documentElement.scrollWidth <= document.documentElement.clientWidth`), "%s scrolls sideways at %d", path, width)
		}
	}
}

func TestBrowserKeepsAReasonThroughARefreshAndEnterDecidesNothing(t *testing.T) {
	r := start(t, gateway.Config{})
	id := r.submit(store.Request{NeedsApproval: true})
	b := r.browse()
	b.open("/approvals")

	b.press("#signal-"+id+" [name=reason]", "not on a Friday"+kb.Enter)
	r.submit(store.Request{Kind: "newcomer", NeedsApproval: true})
	b.hide(false)
	b.await(shows("newcomer"))
	require.Equal(t, []store.Phase{store.Waiting}, r.phases(id))

	b.press("#signal-"+id+" [formaction]", kb.Enter)
	b.await(shows("1 signal changed"))
	require.Equal(t, []store.Phase{store.Cancelled}, r.phases(id))
	r.get("/signals/"+id).says(200, "not on a Friday")
}
