package worker_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/internal/spincall"
	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
)

func stdoutOf(t *testing.T, command worker.Command, signal store.Signal) string {
	t.Helper()
	var out bytes.Buffer
	command.Stdout = &out
	require.NoError(t, command.Handle(t.Context(), &worker.Spin{Signal: signal}))
	return out.String()
}

func TestACommandGetsItsSignalsTraceAndNeverTheWorkers(t *testing.T) {
	t.Parallel()
	command := shell(`echo "$SIGNAL_KIND ${TRACEPARENT-none} ${TRACESTATE-none}"`)
	command.Env = append(command.Env, "TRACEPARENT=stale", "TRACESTATE=stale", "SIGNAL_KIND=stale")
	assert.Equal(t, "$(a) 00-own none\n", stdoutOf(t, command, store.Signal{Kind: "$(a)", Traceparent: "00-own"}))
	assert.Equal(t, " none none\n", stdoutOf(t, command, store.Signal{}))
}

func TestLinesChangesOnlyTheSpaceBetweenValues(t *testing.T) {
	t.Parallel()
	command := worker.Command{Args: []string{"cat"}, Lines: true}
	payload := "{\r\n \"a\": \"<b>  \\n\",\r\n \"n\": 12345678901234567890.0\r\n}\r\n"
	assert.Equal(t, `{"a":"<b>  \n","n":12345678901234567890.0}`+"\n", stdoutOf(t, command, store.Signal{Payload: []byte(payload)}))
}

func TestACommandIsFoundAndRunInItsFolder(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, shell(`cd "$1"; printf '#!/bin/sh\ncat here' >run; chmod +x run; echo found >here`, dir).Handle(t.Context(), &worker.Spin{}))
	for _, args := range [][]string{{"./run"}, {"sh", "run"}, {"env", "./run"}} {
		command := worker.Command{Args: args, Env: os.Environ()}
		require.Error(t, command.Validate())
		command.Dir = dir
		assert.Equal(t, "found\n", stdoutOf(t, command, store.Signal{}))
	}
	for _, bad := range []string{"absent", "run"} {
		assert.ErrorContains(t, worker.Command{Args: []string{"true"}, Dir: filepath.Join(dir, bad)}.Validate(), "its folder")
	}
}

func TestTheLogIsKeptForEveryEnding(t *testing.T) {
	w := newWorld(t)
	command := shell(`seq 20000; printf 'last\377\n'; eval "$SIGNAL_KIND"`)
	command.KeepLog = true
	w.runHandler(w.store, worker.Config{}, command)
	for ending, phase := range map[string]store.Phase{
		"exit 0": store.Completed, "exit 1": store.Failed, "exit 65": store.Failed, "kill -KILL $$": store.Failed, "sleep 600": store.Failed,
	} {
		log := w.await(w.submit(store.Request{Kind: ending, MaxAttempts: 1, MaxRun: 3 * time.Second}), phase).Log
		assert.True(t, strings.HasSuffix(log, "\n20000\nlast\uFFFD\n"), ending)
		assert.InDelta(t, store.MaxLogBytes, len(log), 3, ending)
	}
}

// A lineWriter passes on each write, which for a short line is all of it.
type lineWriter chan string

func (w lineWriter) Write(p []byte) (int, error) {
	w <- strings.TrimSpace(string(p))
	return len(p), nil
}

func TestACommandThatIsToldToStopCanStillSaveACheckpoint(t *testing.T) {
	w := newWorld(t)
	lines, saved := make(lineWriter, 2), filepath.Join(t.TempDir(), "saved")
	command := shell(`trap 'echo stopping; until [ -e "$1" ]; do sleep 0.05; done; exit 1' TERM; echo "$SIGNAL_SPIN"; while :; do sleep 0.05; done`, saved)
	command.Stdout = lines
	pool := w.runHandler(w.store, worker.Config{}, command)
	id := w.submit(store.Request{})
	variable := receive(w, lines)
	go func() { _ = pool.stop() }()
	require.Equal(t, "stopping", receive(w, lines))

	client, err := spincall.Dial(variable)
	require.NoError(t, err)
	defer client.Close()
	_, err = client.Ask(spincall.Request{Verb: spincall.SaveCheckpoint, JSON: []byte("7")})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(saved, nil, 0o600))
	assert.JSONEq(t, "7", string(w.await(id, store.Pending).Checkpoint))
}
