package settings_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/settings"
	"github.com/signal-spindle/spindle/worker"
)

func fileOf(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "secret")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestASecretsFileMeansTheSameHoweverItWasSaved(t *testing.T) {
	const secret = "mongodb://me:hunter2@127.0.0.1:1/"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(secret + "\r\n")
	require.NoError(t, err)
	for _, content := range []string{secret, secret + "\n", "\ufeff" + secret + "\r\n", "\n " + secret + " \n\n", utf16} {
		path := fileOf(t, content)
		s := load(t, "SPINDLE_MONGO_URI_FILE="+path, "SPINDLE_TOKEN_FILE="+path, "SPINDLE_TOKEN=")
		for range 2 {
			st, err := s.Store()
			require.NoError(t, err)
			g, err := s.Gateway()
			require.NoError(t, err)
			assert.Equal(t, []string{secret, secret}, []string{st.URI, g.Token})
			require.NoError(t, os.RemoveAll(path)) // as a pipe is used up
		}
	}
}

func TestABadSecretFileIsRefusedWithoutItsSecret(t *testing.T) {
	for _, name := range []string{"SPINDLE_MONGO_URI", "SPINDLE_TOKEN"} {
		file := name + "_FILE="
		for want, environ := range map[string][]string{
			" are both set":              {name + "=hunter2", file + fileOf(t, "hunter3")},
			"no such file or directory":  {file + "hunter2"},
			"is a directory":             {file + t.TempDir()},
			"names a file that is empty": {file + fileOf(t, "\ufeff \r\n")},
			"several lines":              {file + fileOf(t, "hunter2\nhunter3\n")},
		} {
			err := refusal(environ...)
			require.ErrorAs(t, err, new(*settings.Error))
			assert.ErrorContains(t, err, name+"_FILE")
			assert.ErrorContains(t, err, want)
			assert.NotContains(t, err.Error(), "hunter")
		}
	}
	err := refusal("SPINDLE_TOKEN_FILE=" + fileOf(t, "hunter 2"))
	require.ErrorContains(t, err, "SPINDLE_TOKEN (from SPINDLE_TOKEN_FILE) ")
	assert.NotContains(t, err.Error(), "hunter")
}

func TestTheURIsFlagBeatsBothVariables(t *testing.T) {
	flag := settings.Flag{Name: "mongo-uri", Variable: "SPINDLE_MONGO_URI", Value: "mongodb://127.0.0.1:2"}
	s, err := settings.Load([]string{"SPINDLE_MONGO_URI=mongodb://127.0.0.1:1", "SPINDLE_MONGO_URI_FILE=absent"}, flag)
	require.NoError(t, err)
	cfg, err := s.Store()
	require.NoError(t, err)
	assert.Equal(t, flag.Value, cfg.URI)
}

func TestOnlyAGatewayNeedsTheTokensFile(t *testing.T) {
	_, err := load(t, "SPINDLE_TOKEN_FILE=absent").Store()
	assert.NoError(t, err)
}

// A Go program may give a command its whole environment.
func TestTheLibraryWithholdsEverySecretFromACommand(t *testing.T) {
	var out bytes.Buffer
	command := worker.Command{Args: []string{"env"}, Env: []string{"PATH=" + os.Getenv("PATH")}, Stdout: &out}
	for _, name := range settings.Secrets() {
		command.Env = append(command.Env, name+"=hunter2")
	}
	require.NoError(t, command.Handle(t.Context(), new(worker.Spin)))
	assert.Contains(t, out.String(), "PATH=")
	assert.NotContains(t, out.String(), "hunter2")
}
