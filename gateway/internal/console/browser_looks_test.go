//go:build system

package console_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/gateway"
	"github.com/signal-spindle/spindle/store"
)

// flaws is JavaScript for what makes a page hard to read or to touch.
const flaws = `(() => {
	const flaws = [], pixel = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
	// Paints the backgrounds behind an element, and then a colour, and returns the luminance of the result.
	const luminance = (element, colour) => {
		const layers = [colour];
		for (let e = element; e; e = e.parentElement) layers.unshift(getComputedStyle(e).backgroundColor);
		for (pixel.fillStyle of layers) pixel.fillRect(0, 0, 1, 1);
		const [r, g, b] = [...pixel.getImageData(0, 0, 1, 1).data].map((c) => (c /= 255) <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
		return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
	};
	const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
	for (let text; (text = texts.nextNode());) {
		const element = text.parentElement, style = getComputedStyle(element);
		if (!text.data.trim() || !element.checkVisibility() || element.closest(".unseen, .skip, .ties, svg")) continue;
		const ratio = luminance(element, style.color) / luminance(element, "transparent");
		if (Math.max(ratio, 1 / ratio) < 4.5 || style.opacity != 1) flaws.push("faint: " + text.data);
		for (const word of text.data.matchAll(/\b[A-Za-z]{2,16}\b/g)) {
			const range = new Range();
			range.setStart(text, word.index);
			range.setEnd(text, word.index + word[0].length);
			if (new Set([...range.getClientRects()].map((r) => r.top)).size > 1 && !element.closest("pre, .mono")) flaws.push("broken: " + word[0]);
		}
	}
	for (const control of innerWidth > 700 ? [] : document.querySelectorAll("button, select, summary, input, nav a, .buttons a")) {
		const box = (control.type == "checkbox" ? control.parentElement : control).getBoundingClientRect();
		if (control.checkVisibility() && Math.min(box.width, box.height) < 44) flaws.push("small: " + control.outerHTML.slice(0, 80));
	}
	if (document.documentElement.scrollWidth > document.documentElement.clientWidth) flaws.push("it scrolls sideways");
	return flaws;
})()`

func TestBrowserIsLegibleAndEasyToTouch(t *testing.T) {
	r := start(t, gateway.Config{Token: token})
	r.block("flaky")
	doubted := r.inDoubt(store.Request{Kind: "booking", Labels: store.Labels{"environment": "production"}}, "pay")
	lost := r.lost("doomed", store.Request{Kind: "remediation", Target: "checkout", AtMostOnce: true})
	waiting := r.submit(store.Request{Queue: "notifications", Kind: "refund", NeedsApproval: true, Payload: json.RawMessage(`{"cents": 900}`)})
	r.submit(store.Request{Queue: "notifications", Delay: time.Hour})
	r.schedule(store.Schedule{Name: "nightly", Cron: "0 3 * * *"})
	r.limit("notifications", store.Limits{Concurrency: 2})
	b := r.browse()
	b.signIn(token)

	pages := slices.DeleteFunc(pagesOf(lost), func(path string) bool { return strings.HasSuffix(path, "/payload") })
	for _, path := range append(pages, "/signals?id="+lost, "/signals/"+doubted, "/signals/"+waiting, "/confirm/retry?review=true", "/signals/gone") {
		b.open(path)
		for _, scheme := range []string{"light", "dark"} {
			_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
				Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
			})
			require.NoError(t, err)
			for _, width := range []int64{320, 1280} {
				b.do(chromedp.EmulateViewport(width, 800))
				assert.Empty(t, evaluate[[]string](b, flaws), "%s, %s, at %d", path, scheme, width)
			}
		}
		assert.False(t, b.is(`/(?<!\d-\d\d[ T])\b\d\d:\d\d:\d\d UTC/.test(document.body.innerText)`), "%s has a time with no date", path)
	}
}
