//go:build system

package console_test

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/gateway"
	"github.com/signal-spindle/spindle/store"
)

func TestBrowserMovesTheProgressBar(t *testing.T) {
	r := start(t, gateway.Config{})
	id, claim := r.submit(store.Request{Kind: "import"}), r.spin("w", store.Timing{})
	b := r.browse()
	for _, path := range []string{"/signals", "/signals/" + id} {
		r.report(claim, store.Progress{Done: 1, Total: 4})
		b.open(path)
		b.await(`document.querySelector("progress").position == 0.25`)
		r.report(claim, store.Progress{Done: 3, Total: 4})
		b.hide(false)
		b.await(`document.querySelector("progress").position == 0.75`)
	}
}

func TestBrowserSettlesStepsByKeyboardAtAnyWidth(t *testing.T) {
	r := start(t, gateway.Config{})
	long := markup + strings.Repeat("W", 30)
	r.inDoubt(store.Request{Kind: long}, long)
	id := r.inDoubt(store.Request{Kind: long, Labels: store.Labels{long: long, "instance": strings.Repeat("W", 300)}}, "a, b\n", long)
	b := r.browse()
	for _, width := range []int64{360, 1030, 1280} {
		b.do(chromedp.EmulateViewport(width, 800))
		for _, path := range []string{"/review", "/signals/" + id} {
			b.open(path)
			b.await(shows(markup[1:]))
			assert.True(t, b.is(`!document.getElementById("injected") && document.title != "injected"`), path)
			assert.True(t, b.is(`document.documentElement.scrollWidth <= document.documentElement.clientWidth`), "%s scrolls sideways at %d", path, width)
		}
	}

	b.press("[name=stepDone]", " ")
	b.press(".ticks + button", kb.Enter)
	b.await(shows(`This records step "a, b\n" as done`))
	b.press("[name=rerun]", " ")
	b.press("[name=confirmed]", kb.Enter)
	b.await(shows("1 signal changed") + "&&" + shows("settled by an operator"))
	require.Equal(t, `Pending ["reserve" "a, b\n"]`, r.stepsOf(id))
}
