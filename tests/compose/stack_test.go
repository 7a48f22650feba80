//go:build compose

// Package compose tests what needs a Docker engine. "make test-compose" runs it.
package compose

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	root  = "../.."
	token = "token-of-the-test"

	patience = 2 * time.Minute
)

// settings takes the place of .env. The drain is longer than the 10 s that Docker
// allows by default, so a graceful stop depends on stop_grace_period.
const settings = `
SPINDLE_TOKEN=` + token + `
SPINDLE_HEARTBEAT=1s
SPINDLE_RECLAIM_AFTER=10s
SPINDLE_ACK_TIMEOUT=2s
SPINDLE_SWEEP_EVERY=1s
SPINDLE_LEADER_LEASE=10s
SPINDLE_DRAIN=12s
GATEWAY_PORT=0
GRAFANA_PORT=0
PROMETHEUS_PORT=0
ALERTMANAGER_PORT=0
`

// A stack is a Compose project with a name, images, volumes and ports of its own,
// so that it leaves a developer's alone.
type stack struct {
	project, envFile, tokensDir string
}

func newStack(t *testing.T) stack {
	s := stack{project: "spindle-test-" + strings.ToLower(rand.Text()[:6]), envFile: filepath.Join(t.TempDir(), "env")}
	s.tokensDir = filepath.Join(t.TempDir(), "gateway")
	require.NoError(t, os.CopyFS(s.tokensDir, os.DirFS(root+"/deploy/gateway")))
	given := settings + "TOKENS_DIR=" + s.tokensDir + "\n"
	require.NoError(t, os.WriteFile(s.envFile, []byte(given), 0o600))
	// The shell's variables would beat the file's.
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if strings.HasPrefix(name, "SPINDLE_") || strings.HasPrefix(name, "COMPOSE_") || strings.Contains(given, "\n"+name+"=") {
			t.Setenv(name, "") // to have it restored
			require.NoError(t, os.Unsetenv(name))
		}
	}
	docker(t, "version")

	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.compose(t, "--profile=demo", "ps", "--all"), s.compose(t, "--profile=demo", "logs", "--tail=12"))
		}
		s.compose(t, "--profile=demo", "down", "--volumes", "--timeout=0")
		for image := range strings.FieldsSeq(docker(t, "images", "--format={{.Repository}}:{{.Tag}}", s.project+"*")) {
			docker(t, "image", "rm", image)
		}
	})
	return s
}

func docker(t *testing.T, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command("docker", args...)
	cmd.Dir, cmd.Stderr = root, &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%s\n%s%s", cmd, out, &stderr)
	return strings.TrimSpace(string(out))
}

func (s stack) compose(t *testing.T, args ...string) string {
	t.Helper()
	return docker(t, append([]string{"compose", "--project-name", s.project, "--env-file", s.envFile, "--file=docker-compose.yml"}, args...)...)
}

// scale changes one service, and leaves the others as they are.
func (s stack) scale(t *testing.T, service, replicas string) {
	t.Helper()
	s.compose(t, "up", "--detach", "--no-deps", "--no-recreate", "--scale", service+"="+replicas, service)
}

// url is where a service's port is published.
func (s stack) url(t *testing.T, service, port string) string {
	t.Helper()
	return "http://" + s.compose(t, "port", service, port)
}

// hasImage reports whether a service could start without a pull.
func (s stack) hasImage(t *testing.T, service string) bool {
	var config struct {
		Services map[string]struct{ Image string }
	}
	require.NoError(t, json.Unmarshal([]byte(s.compose(t, "config", "--format=json")), &config))
	return docker(t, "images", "--quiet", config.Services[service].Image) != ""
}

type container struct {
	ID     string
	Config struct {
		Hostname, User string
		Labels         map[string]string
	}
	State struct {
		ExitCode int
		Health   struct{ Status string }
	}
	HostConfig struct {
		PortBindings map[string][]struct{ HostIP string }
	}
}

func (c container) service() string { return c.Config.Labels["com.docker.compose.service"] }

// is reports whether the worker with this id ran in c.
func (c container) is(worker string) bool { return strings.HasPrefix(worker, c.Config.Hostname+"-") }

func inspect(t *testing.T, ids ...string) (containers []container) {
	t.Helper()
	if len(ids) > 0 {
		require.NoError(t, json.Unmarshal([]byte(docker(t, slices.Concat([]string{"inspect"}, ids)...)), &containers))
	}
	return containers
}

// running returns the running containers of some services, or of all.
func (s stack) running(t *testing.T, services ...string) []container {
	t.Helper()
	return inspect(t, strings.Fields(s.compose(t, append([]string{"ps", "--quiet", "--status=running"}, services...)...))...)
}

func (s stack) awaitHealthy(t *testing.T, services ...string) {
	t.Helper()
	for _, service := range services {
		await(t, service+" to be healthy", func() bool {
			all := s.running(t, service)
			return len(all) > 0 && !slices.ContainsFunc(all, func(c container) bool { return c.State.Health.Status != "healthy" })
		})
	}
}

// await runs done on the test's own goroutine, so that it may use require.
func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(500 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "waited %v for %s", patience, what)
	}
}
