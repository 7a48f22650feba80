//go:build system

package console_test

import (
	"fmt"
	"testing"

	"github.com/chromedp/cdproto/animation"
	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/require"
)

// withAndWithoutScripts runs a test both ways.
func withAndWithoutScripts(t *testing.T, test func(t *testing.T, scripts bool)) {
	for _, scripts := range []bool{true, false} {
		t.Run(fmt.Sprint("scripts=", scripts), func(t *testing.T) { test(t, scripts) })
	}
}

func (b browser) allowScripts(allowed bool) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: !allowed})
	require.NoError(b.t, err)
}

// animateAt sets how fast the pages' time passes for their stylesheet. At 0, the slowest test is as quick as a double click.
func (b browser) animateAt(rate float64) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, animation.Enable, cdp.Empty{})
	require.NoError(b.t, err)
	_, err = chromedp.Call(b.ctx, animation.SetPlaybackRate, animation.SetPlaybackRateParams{PlaybackRate: rate})
	require.NoError(b.t, err)
}

func evaluate[T any](b browser, script string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script))
	require.NoError(b.t, err, script)
	return value
}

// element and button are JavaScript for the first that has this selector, or a name that begins so.
func element(selector string) string { return fmt.Sprintf("document.querySelector(%q)", selector) }

func button(name string) string {
	return fmt.Sprintf(`[...document.querySelectorAll("button, a")].find((b) => (b.getAttribute("aria-label") ?? b.innerText).startsWith(%q))`, name)
}

type point struct{ X, Y float64 }

// locate brings an element into sight, waits until the pointer can reach it, and returns its middle.
func (b browser) locate(target string) point {
	b.t.Helper()
	middle := `((r) => ({X: r.x + r.width / 2, Y: r.y + r.height / 2}))(` + target + `.getClientRects()[0])`
	b.await(fmt.Sprintf(`(%[1]s.scrollIntoView({block: "nearest"}), ((p) => %[1]s.contains(document.elementFromPoint(p.X, p.Y)))(%s))`, target, middle))
	return evaluate[point](b, middle)
}

func (b browser) clickAt(p point) { b.do(chromedp.MouseClickXY(p.X, p.Y)) }

func (b browser) click(target string) {
	b.t.Helper()
	b.clickAt(b.locate(target))
}

// fill types into a box, in place of what it has.
func (b browser) fill(selector, keys string) {
	b.t.Helper()
	b.await(element(selector))
	b.run(element(selector) + ".focus(), " + element(selector) + ".select()")
	b.do(chromedp.KeyEvent(keys))
}

func (b browser) goBack() { b.run("history.back()") }

func (b browser) signIn(secret string) {
	b.t.Helper()
	b.open("/")
	b.fill("[name=token]", secret+kb.Enter)
	b.await(shows("Sign out"))
}

// rows is JavaScript for how many signals are listed.
const rows = `document.querySelectorAll("tr[id^=signal-]").length`
