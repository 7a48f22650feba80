//go:build system

package tests_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/tests/internal/rig"
)

// The alerts are never repeated, so only a retry can deliver one that failed.
const alertmanagerConfig = `
route: {receiver: spindle, group_by: [pod], group_wait: 0s, group_interval: 1s, repeat_interval: 4h}
receivers:
  - name: spindle
    webhook_configs:
      - url: %s/api/v1/signals/prometheus?queue=remediate&target=namespace,pod
        http_config: {authorization: {credentials: %s}}
`

func startAlertmanager(t *testing.T, config string) *rig.Process {
	dir, addr := t.TempDir(), rig.Loopback(rig.FreePort(t))
	path := filepath.Join(dir, "alertmanager.yml")
	require.NoError(t, os.WriteFile(path, []byte(config), 0o600))
	alertmanager := rig.Start(t, "alertmanager", nil, "prometheus-alertmanager",
		"--config.file="+path, "--storage.path="+dir, "--web.listen-address="+addr, "--cluster.listen-address=")
	alertmanager.URL = "http://" + addr
	alertmanager.Await("to be ready", func() bool { return alertmanager.Status("/-/ready") == http.StatusOK })
	return alertmanager
}

func postAlert(t *testing.T, alertmanager *rig.Process, alert string) {
	response, err := http.Post(alertmanager.URL+"/api/v2/alerts", "application/json", strings.NewReader("["+alert+"]"))
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	require.Equal(t, http.StatusOK, response.StatusCode)
}

func TestAlertmanagerDrivesACommandAndOutlastsAnOutage(t *testing.T) {
	const token = "a-token-for-this-test"
	w := newWorld(t)
	st, link, dir := w.open(), testdb.Proxy(t), t.TempDir()
	settings := w.settings.With("MONGO_URI="+link.URI(), "OP_TIMEOUT=3s")
	gateway := rig.Serve(t, "gateway", settings.With("TOKEN="+token), "gateway")
	rig.Serve(t, "worker", settings, "worker", "--queue", "remediate", "--", "sh", "-c", `cat >>"$0/$SIGNAL_ID"`, dir)

	alertmanager := startAlertmanager(t, fmt.Sprintf(alertmanagerConfig, gateway.URL, token))

	fire := func(pod string) {
		postAlert(t, alertmanager, `{"labels": {"alertname": "CrashLoop", "namespace": "shop", "pod": "`+pod+`"}}`)
	}
	awaitHandled := func(pod string) {
		var signals []store.Signal
		rig.Until(t, "the alert about "+pod, func() bool {
			signals = w.list(st, store.Filter{Target: "shop/" + pod, Phases: []store.Phase{store.Completed}})
			return len(signals) > 0
		})
		given, err := os.ReadFile(filepath.Join(dir, signals[0].ID))
		require.NoError(t, err)
		var alert struct{ Labels map[string]string }
		require.NoError(t, json.Unmarshal(given, &alert), "the command is to get one alert, once")
		assert.Equal(t, map[string]string{"alertname": "CrashLoop", "namespace": "shop", "pod": pod}, alert.Labels)
	}

	fire("before")
	awaitHandled("before")

	link.Cut()
	failed := func() float64 { return alertmanager.Metric("alertmanager_notification_requests_failed_total") }
	before := failed()
	fire("during")
	rig.Until(t, "a delivery to fail", func() bool { return failed() > before })
	require.Empty(t, w.list(st, store.Filter{Target: "shop/during"}))
	link.Restore()
	awaitHandled("during")
	assert.Len(t, w.list(st, store.Filter{}), 2)
}
