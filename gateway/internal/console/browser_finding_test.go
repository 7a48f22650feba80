//go:build system

package console_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/gateway"
	"github.com/signal-spindle/spindle/store"
)

func TestBrowserFindsASignalFromOneBox(t *testing.T) {
	r := start(t, gateway.Config{})
	var orders []store.Request
	for n := 10400; n < 10460; n++ {
		orders = append(orders, store.Request{
			Kind: "charge", Target: "bank", Delay: 6 * time.Hour, Labels: store.Labels{"customer": fmt.Sprint("c-", n%2)},
			Payload: json.RawMessage(fmt.Sprintf(`{"note": %q, "order": "no. %d"}`, strings.Repeat("x", 500), n)),
		})
	}
	id := r.submitAll(orders...)[32]
	alert, err := os.ReadFile("../../testdata/alertmanager-two-firing.json")
	require.NoError(t, err)
	require.Less(t, r.do("POST", "/api/v1/signals/prometheus", string(alert), []string{"Content-Type", "application/json"}).status, 300)
	b := r.browse()
	search := func(typed string) { b.fill("#search input", typed+kb.Enter) }

	b.open("/limits")
	search("No. 10432 ")
	b.await(rows + " == 1 &&" + shows("1 signal,") + "&&" + shows("charge on bank") + "&&" + shows(`"order": "no. 10432"`))
	require.True(t, b.is(shows("until "+r.signal(id).RunAt.UTC().Format(time.DateTime))))
	require.False(t, b.is(element("#live")), "a scan is not repeated")

	search(" " + strings.ToLower(id) + " ")
	b.await(`location.pathname == "/signals/` + id + `"`)
	b.click(element("#labels a"))
	b.await(shows("30 signals,"))
	search("customer=c-1")
	b.await(`location.search.includes("c-1") &&` + shows("30 signals,"))

	b.open("/signals")
	b.await(shows("62 signals,") + "&&" + shows("KubePodCrashLooping on checkout-7d9f"))
	require.False(t, b.is(`/[0-9a-f]{64}/.test(document.body.innerText)`))
	b.fill("#filter [name=kind]", "charge "+kb.Enter)
	b.await(shows("60 signals,") + "&&" + element("#filter [name=kind]") + `.value == "charge"`)
}

func TestBrowserFiltersByTheErrorThatASignalEndedWith(t *testing.T) {
	r := start(t, gateway.Config{})
	stolen := r.submit(store.Request{})
	r.failNext("w", "connection refused")
	_, err := r.store.Retry(t.Context(), stolen)
	require.NoError(t, err)
	r.failNext("w", "Traceback (most recent call last):\n  File \"pay.py\", line 3, in charge\n"+strings.Repeat("    charge(card)\n", 20)+"CardError: stolen card\n")
	refused := r.submit(store.Request{})
	r.failNext("w", "connection refused")

	b := r.browse()
	b.open("/signals")
	b.await(shows("CardError: stolen card") + "&& !" + shows("Traceback") + "&& !" + element("[name=error]"))
	b.fill("[name=lastError]", "connection refused"+kb.Enter)
	b.await(rows + " == 1")
	b.click(button("Retry all that match"))
	b.click(element("[name=confirmed]"))
	b.await(shows("1 signal changed"))
	require.Equal(t, []store.Phase{store.Failed, store.Pending}, r.phases(stolen, refused))

	b.open("/signals?error=refused")
	b.await(rows + " == 2 &&" + shows("Any attempt's error"))
}

func TestBrowserSuggestsASignalThatTheQuickStartHandles(t *testing.T) {
	b := start(t, gateway.Config{}).browse()
	for _, path := range []string{"/", "/signals", "/schedules"} {
		b.open(path)
		payload := regexp.MustCompile(`--payload '(.*)'`).FindStringSubmatch(evaluate[string](b, element(".empty code")+".innerText"))
		require.NotNil(t, payload, path)
		handler := exec.CommandContext(t.Context(), "../../../examples/handler.sh")
		handler.Stdin, handler.Env = strings.NewReader(payload[1]), append(os.Environ(), "SIGNAL_ID=1", "SIGNAL_ATTEMPT=1", "SIGNAL_OCCURRENCES=1")
		output, err := handler.CombinedOutput()
		require.NoError(t, err, "%s: %s", path, output)
	}
}

func TestBrowserSaysWhyAndUntilWhenSignalsWait(t *testing.T) {
	r := start(t, gateway.Config{})
	blocked := r.block("flaky")
	r.submit(store.Request{Target: "db-1"})
	r.spin("w", store.Timing{})
	behind, paused, unserved := r.submit(store.Request{Target: "db-1"}), r.submit(store.Request{Queue: "a"}), r.submit(store.Request{Queue: "b"})
	_, err := r.store.Pause(t.Context(), "a")
	require.NoError(t, err)

	b := r.browse()
	for path, why := range map[string]string{
		"/review":            "Blocked until " + blocked.BlockedUntil.UTC().Format(time.DateTime),
		"/signals/" + behind: "Its target is busy", "/signals/" + paused: "Its queue is paused", "/signals/" + unserved: "No live worker serves its queue",
	} {
		b.open(path)
		b.await(shows(why))
	}
}

// block fails a fingerprint until it is blocked.
func (r *rig) block(fingerprint string) (s store.Signal) {
	r.t.Helper()
	for tries := 0; s.Phase != store.Blocked; tries++ {
		require.Less(r.t, tries, 20)
		s = r.signal(r.failed(store.Request{Fingerprint: fingerprint}))
	}
	return s
}
