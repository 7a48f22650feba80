//go:build system

package tests_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/tests/internal/rig"
)

// remedy records each run. It fails for one instance, and for two others goes on until it is told or stopped.
const remedy = `cat >"$0/$SIGNAL_ID.$SIGNAL_FENCE.run"
case $SIGNAL_TARGET in
fails) exit 1 ;;
slow) until [ -e "$0/go-on" ]; do sleep 0.05; done ;;
cancelled) sleep 300 ;;
esac`

// impatientAlertmanager is the shipped configuration, but repeats all its alerts as one group every second.
func impatientAlertmanager(t *testing.T, gateway, tokenFile string) string {
	shipped, err := os.ReadFile("../deploy/alertmanager/alertmanager.yml")
	require.NoError(t, err)
	config := string(shipped)
	for old, replacement := range map[string]string{
		"http://gateway:9470": gateway, "/etc/alertmanager/token": tokenFile,
		"group_wait: 30s": "group_wait: 0s\n  group_interval: 1s\n  repeat_interval: 1s",
	} {
		require.Contains(t, config, old)
		config = strings.Replace(config, old, replacement, 1)
	}
	return config
}

func TestEachIncidentOfARealAlertmanagerRunsOnce(t *testing.T) {
	const token = "a-token-for-this-test"
	w, dir := newWorld(t), t.TempDir()
	st, tokenFile := w.open(), filepath.Join(dir, "token")
	require.NoError(t, os.WriteFile(tokenFile, []byte(token+"\n"), 0o600))
	gateway := rig.Serve(t, "gateway", w.settings.With("TOKEN="+token), "gateway")
	rig.Serve(t, "worker", w.settings, "worker", "--", "sh", "-c", remedy, dir)
	alertmanager := startAlertmanager(t, impatientAlertmanager(t, gateway.URL, tokenFile))

	report := func(instance string, startsAt, endsAt time.Time) {
		postAlert(t, alertmanager, fmt.Sprintf(`{"labels": {"alertname": "Down", "remediate": "true", "instance": %q}, "startsAt": %q, "endsAt": %q}`,
			instance, startsAt.Format(time.RFC3339Nano), endsAt.Format(time.RFC3339Nano)))
	}
	fire := func(instance string) time.Time {
		now := time.Now().UTC().Truncate(time.Millisecond)
		report(instance, now, now.Add(time.Hour))
		return now
	}
	resolve := func(instance string, startsAt time.Time) {
		report(instance, startsAt, time.Now().Add(-time.Millisecond))
	}
	await := func(instance string, phase store.Phase) (signal store.Signal) {
		rig.Until(t, fmt.Sprint(instance, " to be ", phase), func() bool {
			found := w.list(st, store.Filter{Target: instance, Phases: []store.Phase{phase}})
			if len(found) > 0 {
				signal = found[0]
			}
			return len(found) > 0
		})
		return signal
	}
	runs := func() (all []string) {
		files, err := filepath.Glob(dir + "/*.run")
		require.NoError(t, err)
		for _, file := range files {
			var alert struct {
				Labels   struct{ Instance string }
				StartsAt time.Time
			}
			if text, _ := os.ReadFile(file); json.Unmarshal(text, &alert) == nil {
				all = append(all, fmt.Sprint(alert.Labels.Instance, " ", alert.StartsAt.UTC()))
			}
		}
		return all
	}
	var want []string
	runsOnce := func(instance string, startsAt time.Time) time.Time {
		run := fmt.Sprint(instance, " ", startsAt)
		want = append(want, run)
		rig.Until(t, run, func() bool { return slices.Contains(runs(), run) })
		return startsAt
	}

	for _, instance := range []string{"succeeds", "fails", "cancelled", "neighbour"} {
		runsOnce(instance, fire(instance))
	}
	id := await("cancelled", store.Processing).ID
	for _, phase := range []store.Phase{store.Timeout, store.Cancelled} { // the first stops the spin, and the second closes its review
		_, err := st.Cancel(t.Context(), id)
		require.NoError(t, err)
		await("cancelled", phase)
	}

	// In the middle of one spin, a second incident comes and goes, and a third comes.
	resolve("slow", runsOnce("slow", fire("slow")))
	second := fire("slow")
	await("slow", store.Waiting)
	resolve("slow", second)
	assert.Equal(t, store.CancelResolved, await("slow", store.Cancelled).CancelReason)
	third := fire("slow")
	await("slow", store.Waiting)
	require.NoError(t, os.WriteFile(dir+"/go-on", nil, 0o600))
	runsOnce("slow", third)

	_, err := st.Pause(t.Context(), "default")
	require.NoError(t, err)
	passing := fire("passes")
	await("passes", store.Pending)
	resolve("passes", passing)
	await("passes", store.Cancelled)
	_, err = st.Resume(t.Context(), "default")
	require.NoError(t, err)

	seen := await("fails", store.Failed).Deduplication.OccurrenceCount
	runsOnce("late neighbour", fire("late neighbour"))
	rig.Until(t, "three more repeats", func() bool { return await("fails", store.Failed).Deduplication.OccurrenceCount >= seen+3 })
	assert.ElementsMatch(t, want, runs())
	assert.Len(t, w.list(st, store.Filter{}), len(want)+2)
}
