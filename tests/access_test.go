package tests_test

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/tests/internal/rig"
)

// spindle runs a command that must succeed, and returns what it printed.
func (w *world) spindle(args ...string) string {
	w.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(w.Context(), rig.Program(w, "spindle"), args...)
	cmd.Env, cmd.Stderr = w.settings.Environment(), &stderr
	stdout, err := cmd.Output()
	require.NoError(w, err, stderr.String())
	return strings.TrimSuffix(string(stdout), "\n")
}

// useTLS gives the world's gateways httptest's certificate, and returns a client that trusts it.
func (w *world) useTLS() *http.Client {
	donor, dir := httptest.NewTLSServer(nil), w.TempDir()
	defer donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	require.NoError(w, err)
	for setting, block := range map[string]*pem.Block{
		"TLS_CERT_FILE": {Type: "CERTIFICATE", Bytes: donor.Certificate().Raw}, "TLS_KEY_FILE": {Type: "PRIVATE KEY", Bytes: key},
	} {
		path := filepath.Join(dir, setting)
		require.NoError(w, os.WriteFile(path, pem.EncodeToMemory(block), 0o600))
		w.settings = w.settings.With(setting + "=" + path)
	}
	return donor.Client()
}

func TestATeamSharesAGatewayAndTheTrailSaysWhoDidWhat(t *testing.T) {
	w, address := newWorld(t), rig.Loopback(rig.FreePort(t))
	w.settings = w.settings.With("TOKENS_FILE="+filepath.Join(t.TempDir(), "tokens"), "LISTEN="+address, "PUBLIC_URL=https://"+address+"/ops", "LOG_LEVEL=trace")
	client := w.useTLS()
	call := func(secret, method, path, body string) (int, string) {
		request, err := http.NewRequestWithContext(t.Context(), method, "https://"+address+"/ops"+path, strings.NewReader(body))
		require.NoError(t, err)
		request.Header.Set("Content-Type", "application/json")
		request.SetBasicAuth("anyone", secret)
		response, err := client.Do(request)
		if err != nil {
			return 0, err.Error()
		}
		defer response.Body.Close()
		answer, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return response.StatusCode, string(answer)
	}
	status := func(secret, method, path, body string) int {
		code, _ := call(secret, method, path, body)
		return code
	}

	alerts := w.spindle("token", "new", "alerts", "--role", "submit", "--queue", "remediate")
	gateway := rig.Start(t, "gateway", w.settings, rig.Program(t, "spindle"), "gateway")
	gateway.Await("to be ready", func() bool { return status("", "GET", "/readyz", "") == http.StatusOK })
	assert.Equal(t, "ok", w.spindle("health"))
	assert.Equal(t, "ok", w.spindle("health", "https://"+address+"/healthz"))
	unverified := exec.CommandContext(t.Context(), rig.Program(t, "spindle"), "health", "https://me:"+alerts+"@"+address+"/healthz")
	unverified.Env = w.settings.Environment()
	refusal, _ := unverified.CombinedOutput()
	assert.Contains(t, string(refusal), "certificate", "a password goes only to a server that has proved itself")
	assert.NotContains(t, string(refusal), alerts)

	code, answer := call(alerts, "POST", "/api/v1/signals", `{"queue": "remediate"}`)
	require.Equal(t, http.StatusCreated, code, answer)
	id := w.list(w.open(), store.Filter{})[0].ID
	signal := "/api/v1/signals/" + id
	assert.Equal(t, http.StatusForbidden, status(alerts, "POST", "/api/v1/signals", `{"queue": "pay"}`))
	assert.Equal(t, http.StatusForbidden, status(alerts, "GET", signal, ""))
	assert.Equal(t, http.StatusForbidden, status(alerts, "POST", signal+"/cancel", "{}"))

	ana := w.spindle("token", "new", "ana", "--role", "operate")
	gateway.Await("to know the new token", func() bool { return status(ana, "GET", signal, "") == http.StatusOK })
	require.Equal(t, http.StatusOK, status(ana, "POST", signal+"/cancel", `{"reason": "a false alarm"}`))
	w.spindle("retry", id, "--reason", "it was real")
	w.spindle("token", "rm", "ana")
	gateway.Await("to forget it", func() bool { return status(ana, "GET", signal, "") == http.StatusUnauthorized })
	assert.Equal(t, http.StatusCreated, status(alerts, "POST", "/api/v1/signals", `{"queue": "remediate"}`))

	var trail []store.AuditEntry
	require.NoError(t, json.Unmarshal([]byte(w.spindle("audit", "--signal", id, "--json")), &trail))
	require.Len(t, trail, 2)
	assert.Regexp(t, `^retry by [^@]+@.*: it was real$`, fmt.Sprintf("%s by %s: %s", trail[0].Action, trail[0].Actor, trail[0].Reason))
	assert.Equal(t, "cancel by ana: a false alarm", fmt.Sprintf("%s by %s: %s", trail[1].Action, trail[1].Actor, trail[1].Reason))

	require.Zero(t, gateway.Stop())
	for _, secret := range []string{alerts, ana} {
		assert.NotContains(t, gateway.Output(), secret)
	}
}
