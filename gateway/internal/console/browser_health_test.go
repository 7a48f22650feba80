//go:build system

package console_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/gateway"
	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/store"
)

// refreshUntil does not wait for the page's own timer.
func (b browser) refreshUntil(condition string) {
	b.t.Helper()
	b.await(fmt.Sprintf("%s || (refresh(), false)", condition))
}

func TestBrowserBlamesNoDistributorForAnOutage(t *testing.T) {
	direct, link := start(t, gateway.Config{}), testdb.Proxy(t)
	direct.sweep(store.Standards{})
	b := startOn(t, store.Config{URI: link.URI(), Database: direct.database, OpTimeout: 2 * time.Second}, gateway.Config{}).browse()
	b.open("/")

	link.Cut()
	b.refreshUntil(shows("The database is not answering"))
	direct.backdateSweep(time.Hour)
	link.Restore()
	b.refreshUntil(shows("The database was away or slow just now"))
	require.False(t, b.is(shows("No distributor is sweeping")))
	direct.sweep(store.Standards{})
	b.refreshUntil("!" + element("#unswept"))
}

func TestBrowserKeepsItsPaceAfterOneSlowAnswer(t *testing.T) {
	b := start(t, gateway.Config{}).browse()
	b.open("/")
	// Each answer seems to take as long as window.delay says, and window.rest is the wait that followed the last.
	b.await(`!busy && (
		window.late = 0, window.delay = 0, lastCost = 0, clearTimeout(timer),
		performance.now = () => late,
		window.fetch = ((real) => (...args) => (late += delay, real(...args)))(fetch),
		window.setTimeout = ((real) => (f, ms) => f === refresh ? void (window.rest = ms) : real(f, ms))(setTimeout), true)`)
	for i, step := range []struct{ delay, rest int }{{8000, 5000}, {10, 5000}, {2000, 5000}, {2000, 10000}, {10, 5000}} {
		b.run(fmt.Sprintf("delay = %d, rest = 0, void refresh()", step.delay))
		b.await("rest")
		require.Equal(t, step.rest, evaluate[int](b, "rest"), "answer %d", i)
		require.Equal(t, step.rest == 5000, b.is(element("#live")+`.innerText == "Live"`))
	}
}

func TestBrowserLetsNoHoldKeepAnAlertOffThePage(t *testing.T) {
	holds := map[string]func(browser){
		"pointing at a button": func(b browser) {
			at := b.locate(button("Pause default"))
			b.do(chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, at.X, at.Y))
		},
		"text is selected": func(b browser) { b.run(`getSelection().selectAllChildren(` + element("#queues h2") + `)`) },
	}
	for reason, hold := range holds {
		t.Run(reason, func(t *testing.T) {
			r := start(t, gateway.Config{})
			r.failed(store.Request{})
			r.sweep(store.Standards{SweepWithin: store.Duration(time.Hour)})
			b := r.browse()
			b.open("/")
			hold(b)
			b.refreshUntil(shows("Held: " + reason))

			b.animateAt(0)
			r.lost("doomed", store.Request{MaxAttempts: 1})
			b.refreshUntil(shows("The reclaim rate is above 5%"))
			require.True(t, b.is("settling()"), "what has moved under the pointer takes no click at once")
		})
	}
}

func TestBrowserJudgesHealthAsTheStoreDoes(t *testing.T) {
	r := start(t, gateway.Config{})
	oldest := r.submit(store.Request{Kind: "oldest", Delay: time.Hour, MaxAttempts: 2})
	for range 7 {
		r.lost("leaver", store.Request{MaxAttempts: 1})
	}
	_, _, err := r.store.CheckIn(t.Context(), store.WorkerInfo{ID: "leaver", Queues: []string{"default"}})
	require.NoError(t, err)
	require.NoError(t, r.store.CheckOut(t.Context(), "leaver"))
	_, err = r.store.Act(t.Context(), store.Decision{Action: store.ActionRunNow, Filter: store.Filter{IDs: []string{oldest}}})
	require.NoError(t, err)
	r.loseNext("leaver")
	r.submit(store.Request{Queue: "orphans"})
	r.submit(store.Request{Queue: "served"})
	_, _, err = r.store.CheckIn(t.Context(), store.WorkerInfo{ID: "steady", Queues: []string{"served"}})
	require.NoError(t, err)
	r.sweep(store.Standards{})
	r.backdateSweep(45 * time.Second)

	b := r.browse()
	b.open("/")
	b.refreshUntil(shows("No distributor is sweeping") + "&&" + shows("It has since shut down cleanly"))
	require.False(t, b.is(shows("It died")))
	require.True(t, b.is(element("#queue-orphans")+`.innerText.includes("no worker") && !`+element("#queue-served")+`.innerText.includes("no worker")`))
	require.True(t, b.is(element("#losses td")+`.innerText == "oldest" &&`+shows("Retry 7 stranded signals")))
}
