//go:build system

package console_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/gateway"
	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/store"
)

func TestBrowserNeverTakesAPayloadForAPage(t *testing.T) {
	direct, link := start(t, gateway.Config{}), testdb.Proxy(t)
	id := direct.submit(store.Request{Payload: json.RawMessage(`"<i id=live></i><i id=as-of></i><main><button id=planted>Go on</button></main>"`)})
	b := startOn(t, store.Config{URI: link.URI(), Database: direct.database, OpTimeout: 2 * time.Second}, gateway.Config{}).browse()
	link.Cut()
	b.open("/signals/" + id + "/payload")
	b.await(shows("The database is not answering"))
	link.Restore()
	b.refreshUntil(shows("Go on"))
	require.True(t, b.is(`document.contentType == "text/plain" && !`+element("#planted")))
}

func TestBrowserResumesOnlyTheQueuesThatItsQuestionCounted(t *testing.T) {
	r := start(t, gateway.Config{})
	pause := func(queue string) {
		changed, err := r.store.Pause(t.Context(), queue)
		require.NoError(t, err)
		require.True(t, changed)
	}
	r.submit(store.Request{Queue: "ours"})
	r.submit(store.Request{Queue: "theirs"})
	pause("ours")
	b := r.browse()
	b.open("/")
	b.click(button("Resume all"))
	b.await(shows("Resume 1 queue?"))
	pause("theirs")
	b.click(element("[name=confirmed]"))
	b.await(shows("1 queue changed, 0 skipped") + "&&" + element("#receipt a") + `.innerText == "ours"`)
	b.await(button("Resume theirs"))
}

func TestBrowserPutsNoOtherActionWhereOneWasAimedAt(t *testing.T) {
	r := start(t, gateway.Config{})
	id := r.failed(store.Request{})
	b := r.browse()
	b.open("/signals/" + id)
	at := b.locate(button("Retry"))
	b.do(chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, at.X, at.Y))
	_, err := r.store.Retry(t.Context(), id)
	require.NoError(t, err)
	b.refreshUntil(shows("Held: pointing at a button"))
	b.clickAt(at)
	b.await(shows("changed since it was seen"))

	b.do(chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, 0, 0))
	b.open("/signals")
	at = b.locate(button("Cancel " + id))
	b.animateAt(0)
	other := r.submit(store.Request{})
	b.refreshUntil(rows + " == 2")
	b.clickAt(at)
	b.animateAt(1)
	b.click(button("Cancel " + id))
	b.await(element("#receipt"))
	require.Equal(t, []store.Phase{store.Cancelled, store.Pending}, r.phases(id, other))
}

func TestBrowserGuardsTheButtonsThatMovedAndNoOthers(t *testing.T) {
	direct, link := start(t, gateway.Config{}), testdb.Proxy(t)
	id := direct.submit(store.Request{})
	b := startOn(t, store.Config{URI: link.URI(), Database: direct.database, OpTimeout: 2 * time.Second}, gateway.Config{}).browse()
	guarded := func(target string) bool { return b.is(`getComputedStyle(` + target + `).pointerEvents == "none"`) }
	cancel := button("Cancel " + id)
	b.open("/signals")
	b.locate(cancel)
	b.animateAt(0)

	b.run(`shift(() => ` + element("#signal-"+id) + `.style.translate = "0 3rem")`)
	require.True(t, guarded(cancel))
	require.False(t, guarded(element("#filter button")))

	b.animateAt(1)
	b.locate(cancel)
	b.animateAt(0)
	link.Cut()
	defer link.Restore()
	b.refreshUntil(shows("This page is from"))
	require.True(t, guarded(cancel), "the banner has moved every row")
}

func TestBrowserAsksBeforeACancelReachesDependents(t *testing.T) {
	r := start(t, gateway.Config{})
	root := r.submit(store.Request{Kind: "order"})
	dependent := r.submit(store.Request{After: []string{root}})
	b := r.browse()
	b.open("/signals")
	b.click(button("Cancel " + root))
	b.await(shows("Cancel 1 signal?") + "&&" + shows("dependents of 1 signal are cancelled too"))
	require.Equal(t, []store.Phase{store.Pending, store.Waiting}, r.phases(root, dependent))
	b.click(element("[name=confirmed]"))
	b.await(element("#receipt") + `?.innerText.includes("are cancelled too") &&` + element("#receipt") + `.innerText.includes("` + root + `")`)
	b.click(button("Retry " + root))
	b.await(element("#receipt") + `?.innerText.includes("come back too")`)
}

func TestBrowserRunsNoScheduleThatAColleagueHasJustRun(t *testing.T) {
	r := start(t, gateway.Config{})
	r.schedule(store.Schedule{Name: "yearly", Cron: "0 0 1 7 *"})
	b := r.browse()
	b.open("/schedules")
	b.click(element("#live"))
	b.await(shows("Stopped"))
	_, err := r.store.RunSchedule(t.Context(), "yearly")
	require.NoError(t, err)
	b.click(button("Run now yearly"))
	b.await(shows("somebody has run it since it was seen"))
	b.click(button("Run now yearly"))
	b.await(shows("made signal"))
	b.open("/signals")
	b.await(rows + " == 2")
}

func TestBrowserReturnsToTheFilterThatItActedOn(t *testing.T) {
	r := start(t, gateway.Config{})
	order, other := r.failed(store.Request{Kind: "order"}), r.failed(store.Request{Kind: "other"})
	b := r.browse()
	b.open("/signals?queue=default")
	b.fill("#filter [name=kind]", "order ")
	b.click(button("Retry all that match"))
	b.click(element("[name=confirmed]"))
	b.await(shows("1 signal changed"))
	require.Equal(t, "order", strings.TrimSpace(evaluate[string](b, element("#filter [name=kind]")+".value")))
	require.Equal(t, []store.Phase{store.Pending, store.Failed}, r.phases(order, other))
}
