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

func TestBrowserDrawsMarkupAsTextAtAnyWidth(t *testing.T) {
	r := start(t, gateway.Config{})
	long := markup + strings.Repeat("W", 30)
	ids := r.chain(long, long, long, long, long, long, long)
	r.submitAll(store.Request{Kind: long, Target: long, After: ids[3:4]}, store.Request{Kind: "other", After: ids[3:4]})
	r.failNext("w", long)
	r.awaitPhase(ids[6], store.Cancelled)

	b := r.browse()
	for _, width := range []int64{1280, 1030, 360} {
		b.do(chromedp.EmulateViewport(width, 800))
		b.open("/signals/" + ids[3])
		b.await(shows("3 steps after") + "&&" + shows(markup[1:]))
		assert.True(t, b.is(`!document.getElementById("injected") && document.title != "injected"`))
		assert.True(t, b.is(`document.documentElement.scrollWidth <= document.documentElement.clientWidth`), "it scrolls sideways at %d", width)
	}
}

// arrowEnds is JavaScript for each arrow as "from>to": the names in the boxes whose middles its ends touch.
const arrowEnds = `[...document.querySelectorAll(".shaft")].map((shaft) => [0, shaft.getTotalLength()].map((along) => {
	const end = shaft.getPointAtLength(along).matrixTransform(shaft.getScreenCTM());
	return [...document.querySelectorAll(".box")].find((box) => {
		const r = box.getBoundingClientRect();
		return Math.abs(r.top + r.height / 2 - end.y) < 2 && Math.abs((along ? r.left : r.right) - end.x) < 8;
	})?.querySelector("strong").innerText;
}).join(">")).sort().join(" ")`

func TestBrowserAimsArrowsAtTheirBoxesThroughARefresh(t *testing.T) {
	r := start(t, gateway.Config{})
	ids := r.diamond()
	b := r.browse()
	b.open("/signals/" + ids[4])
	const want = arrowEnds + ` == "extra>right left>bottom right>bottom top>left top>right"`
	b.await(want)

	r.completeNext() // so the boxes change places
	b.hide(false)
	b.await(shows("Completed"))
	require.True(t, b.is(want))

	b.press(`#graph [href="/signals/`+ids[2]+`"]`, kb.Enter)
	b.await(arrowEnds + ` == "left>bottom top>left"`)
}
