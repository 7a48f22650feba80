//go:build system

package console_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/gateway"
	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/store"
)

// A browser is one tab of a headless Chromium. Its test fails if a page breaks
// its policy, throws, or asks for anything outside its console and those of the other rigs.
type browser struct {
	*rig
	ctx context.Context
}

func (r *rig) browse(others ...*rig) browser {
	r.t.Helper()
	path, err := exec.LookPath("chromium")
	require.NoError(r.t, err, "install Chromium")
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("ignore-certificate-errors", true),                                                                         // those of httptest
		chromedp.Flag("blink-settings", "primaryHoverType=2,availableHoverTypes=2,primaryPointerType=4,availablePointerTypes=4"), // a mouse
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.WindowSize(1280, 900))
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	r.t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	r.t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	r.t.Cleanup(cancel)

	var mu sync.Mutex
	var faults []string
	requests := 0
	require.NoError(r.t, chromedp.Listen(ctx, func(event any) {
		mu.Lock()
		defer mu.Unlock()
		switch e := event.(type) {
		case *network.EventRequestWillBeSent:
			within := func(r *rig) bool { return strings.HasPrefix(e.Request.URL, r.url+"/") }
			if requests++; !within(r) && !slices.ContainsFunc(others, within) {
				faults = append(faults, "asked for "+e.Request.URL)
			}
		case *log.EventEntryAdded:
			if e.Entry.Source == "security" {
				faults = append(faults, e.Entry.Text)
			}
		case *runtime.EventExceptionThrown:
			faults = append(faults, e.ExceptionDetails.Exception.Description)
		}
	}))
	r.t.Cleanup(func() {
		mu.Lock()
		defer mu.Unlock()
		assert.NotZero(r.t, requests)
		assert.Empty(r.t, faults)
	})
	return browser{r, ctx}
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, steps...))
}

func (b browser) open(path string) { b.do(chromedp.Navigate(b.url + path)) }

func (b browser) run(script string) { b.do(chromedp.Evaluate[chromedp.Void](script)) }

// is evaluates a JavaScript condition. It is false while the tab is between pages.
func (b browser) is(condition string) bool {
	met, _ := chromedp.Run(b.ctx, chromedp.Evaluate[bool](`document.readyState == "complete" && Boolean(`+condition+`)`))
	return met
}

func (b browser) await(condition string) {
	b.t.Helper()
	require.Eventually(b.t, func() bool { return b.is(condition) }, patience, glance, condition)
}

func shows(text string) string { return fmt.Sprintf("document.body.innerText.includes(%q)", text) }

// press tabs to an element, and sends it keys.
func (b browser) press(selector, keys string) {
	b.t.Helper()
	for tabs := 0; !b.is(fmt.Sprintf("document.activeElement.matches(%q)", selector)); tabs++ {
		require.Less(b.t, tabs, 120, "the keyboard cannot reach %s", selector)
		b.do(chromedp.KeyEvent(kb.Tab))
	}
	b.do(chromedp.KeyEvent(keys))
}

// hide tells the page whether its tab is hidden. On being shown it refreshes at once.
func (b browser) hide(hidden bool) {
	b.run(fmt.Sprintf(`Object.defineProperty(document, "hidden", {value: %t, configurable: true});
		document.dispatchEvent(new Event("visibilitychange"))`, hidden))
}

func TestBrowserShowsMarkupAsTextAtAnyWidth(t *testing.T) {
	r := start(t, gateway.Config{})
	long := markup + strings.Repeat("W", 300)
	payload, err := json.Marshal(long)
	require.NoError(t, err)
	failed := r.submit(store.Request{Target: long, Payload: json.RawMessage(strings.NewReplacer(`\u003c`, "<", `\u003e`, ">").Replace(string(payload)))})
	r.failNext("w", long)
	lost := r.lost(long, store.Request{Fingerprint: long, AtMostOnce: true})
	r.submit(store.Request{Queue: strings.Repeat("W", 128)})
	r.awaitRate(store.Rate{Ended: 2, Reclaimed: 1})

	b := r.browse()
	for _, width := range []int64{1280, 1030, 360} {
		b.do(chromedp.EmulateViewport(width, 800))
		check := func(name string) {
			b.await(shows(markup[1:]))
			assert.True(t, b.is(`!document.getElementById("injected") && document.title != "injected"`), name)
			assert.True(t, b.is(`document.documentElement.scrollWidth <= document.documentElement.clientWidth`), "%s scrolls sideways at %d", name, width)
		}
		for _, path := range []string{"/?queue=" + strings.Repeat("W", 128), "/workers", "/signals", "/signals/" + failed, "/signals/" + lost, "/review", "/signals?worker=" + url.QueryEscape(long)} {
			b.open(path)
			check(path[:min(len(path), 40)])
		}
		b.run(`document.querySelector(".actions button").click()`)
		b.await(shows("dry run"))
		check("the dry run")
	}
}

func TestBrowserSignsInAndMendsByKeyboard(t *testing.T) {
	withAndWithoutScripts(t, func(t *testing.T, scripts bool) {
		r := start(t, gateway.Config{Token: token})
		id := r.lost("doomed", store.Request{AtMostOnce: true})
		b := r.browse()
		b.allowScripts(scripts)

		b.open("/")
		b.press("[name=token]", "wrong"+kb.Enter)
		b.await(shows("not this gateway's token"))
		b.press("[name=token]", token+kb.Enter)
		b.await(shows("Retry 1 stranded signal"))
		require.Equal(t, scripts, b.is(shows("Live")))
		require.True(t, b.is(`document.cookie == ""`))

		b.press("#mend button", kb.Enter)
		b.await(shows("would do the work twice"))
		b.press("[name=confirmed]", kb.Enter)
		b.await(`document.activeElement.matches("[name=rerun]:invalid")`)
		require.Equal(t, []store.Phase{store.Timeout}, r.phases(id))
		b.press("[name=rerun]", " ")
		b.press("[name=confirmed]", kb.Enter)
		b.await(shows("1 signal changed"))
		require.Equal(t, []store.Phase{store.Pending}, r.phases(id))

		b.press(`[action="/sign-out"] button`, kb.Enter)
		b.await(shows("Sign in to Spindle"))
		b.open("/signals")
		b.await(shows("Sign in to Spindle"))
	})
}

func TestBrowserRefreshesWithoutGettingInTheWay(t *testing.T) {
	r := start(t, gateway.Config{})
	first := r.submit(store.Request{Queue: "a", Fingerprint: "first"})
	b := r.browse()
	arrive := func(name string) { r.submit(store.Request{Queue: name, Fingerprint: name}) }

	b.open("/signals")
	b.press("[name=worker]", "half-typ")
	arrive("unprompted")
	b.await(shows("unprompted"))
	require.True(t, b.is(`document.activeElement.value == "half-typ"`))

	b.press("#signal-"+first+" button", "x")
	arrive("above")
	b.hide(false)
	b.await(shows("above"))
	require.True(t, b.is(`document.activeElement.matches("#signal-`+first+` button")`))
	require.True(t, b.is(`[...document.querySelectorAll("td.lead")].map(td => td.innerText) == "above,unprompted,first"`))

	b.run(`getSelection().selectAllChildren(document.querySelector("td.lead"))`)
	arrive("withheld")
	b.hide(false)
	b.await(shows("Held: text is selected"))
	require.True(t, b.is(`getSelection().toString().trim() == "above" && !`+shows("withheld")))

	b.open("/")
	b.press("#chart-queue summary", kb.Enter)
	arrive("later")
	b.await(`document.getElementById("queue-later")`)
	require.True(t, b.is(`document.activeElement.matches("details[open] summary")`))

	b.await(`!busy`)
	b.run(`window.fetches = 0; window.fetch = ((real) => (...args) => (fetches++, real(...args)))(fetch)`)
	b.hide(true)
	b.run(`refresh()`)
	require.True(t, b.is(`fetches == 0`))
	b.hide(false)
	require.True(t, b.is(`fetches == 1`))
}

func TestBrowserSaysWhenItsPageIsStale(t *testing.T) {
	direct, link := start(t, gateway.Config{}), testdb.Proxy(t)
	direct.submit(store.Request{Fingerprint: "kept"})
	b := startOn(t, store.Config{URI: link.URI(), Database: direct.database, OpTimeout: 2 * time.Second}, gateway.Config{}).browse()
	b.open("/signals")

	link.Cut()
	b.hide(false)
	b.await(shows("The database is not answering. This page is from") + "&&" + shows("kept"))
	b.open("/signals")
	b.await(shows("The database is not answering") + "&& !" + shows("kept"))
	link.Restore()
	b.await(shows("kept") + "&&" + shows("Live") + "&& !" + shows("not answering"))

	b.stop()
	b.hide(false)
	b.await(shows("The gateway is not answering"))
}
