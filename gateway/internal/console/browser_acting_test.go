//go:build system

package console_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	cdppage "github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/gateway"
	"github.com/signal-spindle/spindle/store"
)

func TestBrowserTakesADoubleClickForOne(t *testing.T) {
	withAndWithoutScripts(t, func(t *testing.T, scripts bool) {
		r := start(t, gateway.Config{})
		r.submit(store.Request{Kind: "kept"})
		r.submit(store.Request{Kind: "kept", NeedsApproval: true})
		pending, waiting := r.submit(store.Request{Kind: "gone"}), r.submit(store.Request{Kind: "gone", NeedsApproval: true})
		r.schedule(store.Schedule{Name: "yearly", Cron: "0 0 1 7 *", Request: store.Request{Queue: "reports"}})
		b := r.browse()
		b.allowScripts(scripts)
		b.animateAt(0)

		before := len(r.audited())
		presses := [][2]string{
			{"/signals?phase=Pending", "Cancel " + pending}, {"/approvals", "Approve " + waiting}, {"/review", "Pause default"},
			{"/schedules", "Run now yearly"}, {"/schedules", "Pause yearly"},
		}
		for _, press := range presses {
			b.open(press[0])
			at := b.locate(button(press[1]))
			b.clickAt(at)
			b.await(element("#receipt"))
			require.True(t, b.is(fmt.Sprintf(`[...document.querySelectorAll("td button")].map((b) => b.getBoundingClientRect()).some(
				(r) => Math.abs(r.x + r.width / 2 - %f) < r.width && Math.abs(r.y + r.height / 2 - %f) < r.height)`, at.X, at.Y)),
				"after %s, a button is at the pointer", press[1])
			require.False(t, b.is(fmt.Sprintf(`document.elementFromPoint(%f, %f).closest("main")`, at.X, at.Y)))
			b.clickAt(at)
			if scripts {
				b.do(chromedp.KeyEvent(kb.Enter)) // the keyboard's double click, wherever the focus was put back
			}
		}
		require.Len(t, r.audited(), before+len(presses))

		b.animateAt(1)
		b.click(button("Resume yearly"))
		b.await(shows("was resumed"))
	})
}

func TestBrowserRetriesOnlyWhatItsQuestionCounted(t *testing.T) {
	r := start(t, gateway.Config{})
	failed, cancelled := r.failed(store.Request{}), r.submit(store.Request{})
	_, err := r.store.Cancel(t.Context(), cancelled)
	require.NoError(t, err)
	once := r.failed(store.Request{AtMostOnce: true})
	b := r.browse()
	b.open("/signals?queue=default")
	b.click(button("Retry all that match"))
	b.await(shows("Retry 3 signals?") + "&&" + shows("2 Failed, 1 Cancelled; 1 at most once") + "&&" + shows("revives 1 cancelled signal"))

	late := r.failed(store.Request{})
	b.click(element("[name=rerun]"))
	b.fill("[name=reason]", "the bank is back")
	b.click(element("[name=confirmed]"))
	b.await(shows("3 signals changed, 0 skipped"))
	require.Equal(t, []store.Phase{store.Pending, store.Pending, store.Pending, store.Failed}, r.phases(failed, cancelled, once, late))
	b.open("/audit?action=retry")
	b.await(`document.body.innerText.split("the bank is back").length == 4`)
}

func TestBrowserLeavesAColleaguesRerunAlone(t *testing.T) {
	r := start(t, gateway.Config{})
	id := r.lost("w", store.Request{AtMostOnce: true})
	b := r.browse()
	b.open("/review")
	b.click(element("#live"))
	b.await(shows("Stopped"))
	_, err := r.store.Retry(t.Context(), id)
	require.NoError(t, err)
	r.spin("w", store.Timing{})

	b.click(button("Cancel " + id))
	b.await(shows("0 signals changed") + "&&" + shows("changed since it was seen"))
	require.False(t, r.signal(id).CancelRequested)
}

func TestBrowserActsOnTheFilterThatItsFormShows(t *testing.T) {
	withAndWithoutScripts(t, func(t *testing.T, scripts bool) {
		r := start(t, gateway.Config{})
		a, b1, b2 := r.submit(store.Request{Queue: "a"}), r.submit(store.Request{Queue: "b"}), r.submit(store.Request{Queue: "b"})
		b := r.browse()
		b.allowScripts(scripts)
		const queue = "#filter [name=queue]"

		b.open("/signals?queue=a")
		b.fill(queue, "b"+kb.Enter)
		b.await(rows + " == 2")
		b.goBack()
		b.await(rows + " == 1")
		if scripts { // without them the browser may keep what was typed, which is then what the buttons use
			b.await(element(queue) + `.value == "a"`)
		}

		b.fill(queue, "b")
		b.click(button("Cancel all that match"))
		b.await(shows("Cancel 2 signals?"))
		b.click(element("[name=confirmed]"))
		b.await(shows("2 signals changed"))
		require.Equal(t, []store.Phase{store.Pending, store.Cancelled, store.Cancelled}, r.phases(a, b1, b2))
		b.goBack()
		b.await(shows("Nothing to change"))
	})
}

func TestBrowserGoesBackToEveryAnswerOfAForm(t *testing.T) {
	r := start(t, gateway.Config{Token: token})
	r.lost("w", store.Request{AtMostOnce: true})
	b := r.browse()
	b.allowScripts(false)
	b.open("/review")
	b.fill("[name=token]", "wrong"+kb.Enter)
	b.await(shows("not this gateway's token"))
	b.fill("[name=token]", token+kb.Enter)
	b.await(shows("Awaiting a decision"))
	b.goBack()
	b.await(`location.pathname != "/review" &&` + shows("Spindle"))

	b.open("/review")
	b.click(element("td.actions form[action^='/mark-done'] button"))
	b.await(shows("Mark done 1 signal?"))
	b.click(element("[name=confirmed]"))
	b.await(shows("1 signal changed"))
	b.goBack()
	b.await(shows("Nothing to change"))
}

func TestBrowserKeepsItsPlaceAndNamesWhatChanged(t *testing.T) {
	r := start(t, gateway.Config{})
	var ids []string
	for i := range 40 {
		ids = append(ids, r.submit(store.Request{Kind: "mail", Target: fmt.Sprint("customer-", i)}))
	}
	b := r.browse()
	b.open("/signals?phase=Pending")
	b.run(`scrollTo(0, 600)`)
	b.click(button("Cancel " + ids[20]))
	b.await(element("#receipt") + `?.innerText.includes("mail on customer-20")`)
	require.True(t, b.is(`scrollY >= 600 && document.activeElement.id == "signal-`+ids[19]+`"`))
	require.True(t, b.is(element("#receipt")+`.getBoundingClientRect().bottom <= innerHeight`))
	require.Contains(t, evaluate[string](b, element("#receipt")+".innerText"), r.signal(ids[20]).FinishedAt.UTC().Format(time.DateOnly))

	b.click(button("Cancel all that match"))
	b.click(button("Go back"))
	b.await(`document.activeElement.innerText.startsWith("Cancel all that match") && !` + element("#receipt"))

	b.open("/")
	b.fill("#on-queues [name=reason]", "maintenance")
	b.click(button("Pause default"))
	b.await(element("#receipt a") + `?.innerText == "default" && document.activeElement.id == "queue-default"`)
	require.Equal(t, "maintenance", r.audited()[0].Reason)
	b.click(button("Dismiss"))
	b.await("!" + element("#receipt"))

	_, err := chromedp.Call(b.ctx, cdppage.AddScriptToEvaluateOnNewDocument, cdppage.AddScriptToEvaluateOnNewDocumentParams{
		Source: "window.setInterval = (f) => window.timePasses = f",
	})
	require.NoError(t, err)
	b.fill("#on-queues [name=reason]", "done")
	b.press("#queue-default button", kb.Enter)
	b.await(shows("Resume: 1 queue changed"))
	b.do(chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, 0, 0))
	b.await("(timePasses(), !" + element("#receipt") + ")")
}

func TestBrowserKeepsTheTimeOfARetriedSignalAndOffersToRunIt(t *testing.T) {
	r := start(t, gateway.Config{})
	id := r.submit(store.Request{Delay: 6 * time.Hour})
	due := r.signal(id).RunAt
	b := r.browse()
	b.open("/signals/" + id)
	b.click(button("Cancel"))
	b.await(shows("Cancel: 1 signal changed"))
	b.click(button("Retry"))
	b.await(element("#receipt") + `?.innerText.includes("not due until ` + due.UTC().Format(time.DateTime) + `")`)
	require.Equal(t, due, r.signal(id).RunAt)

	b.click(element("#receipt form button"))
	b.await(shows("Run now: 1 signal changed"))
	r.spin("w", store.Timing{})
}

func TestBrowserAsksBeforeItDeletes(t *testing.T) {
	r := start(t, gateway.Config{})
	id := r.failed(store.Request{Payload: json.RawMessage(`"ada@example.com"`)})
	b := r.browse()
	b.open("/signals/" + id)
	b.fill("#act [name=reason]", "erasure request 7")
	b.click(button("Delete"))
	b.await(shows("Delete 1 signal?"))
	require.Equal(t, store.Failed, r.signal(id).Phase)
	b.click(element("[name=confirmed]"))
	b.await(`location.pathname == "/signals" &&` + shows("Delete: 1 signal changed") + "&&" + shows(id) + "&& !" + shows("ada@"))
	b.open("/audit?signal=" + strings.ToLower(id))
	b.await(shows("erasure request 7"))
}
