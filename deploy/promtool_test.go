//go:build system

package deploy

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func run(t *testing.T, program string, args ...string) {
	out, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func TestRulesFireWhenTheyShould(t *testing.T) {
	run(t, "promtool", "test", "rules", "prometheus/rules_test.yml")
}

func TestPrometheusAcceptsItsConfiguration(t *testing.T) {
	run(t, "promtool", "check", "config", "prometheus/prometheus.yml")
}

func TestAlertmanagerAcceptsItsConfiguration(t *testing.T) {
	run(t, "amtool", "check-config", "alertmanager/alertmanager.yml")
}

func TestAlertmanagerAcceptsTheManualsExample(t *testing.T) {
	_, example, found := strings.Cut(read(t, "../docs/http.md"), "```yaml\nreceivers:")
	require.True(t, found)
	example, _, _ = strings.Cut(example, "```")
	path := filepath.Join(t.TempDir(), "alertmanager.yml")
	require.NoError(t, os.WriteFile(path, []byte("route: {receiver: spindle}\nreceivers:"+example), 0o600))
	run(t, "amtool", "check-config", path)
}
