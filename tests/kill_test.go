package tests_test

import (
	"bufio"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/tests/internal/rig"
)

// family is a handler with a child, an orphaned grandchild, and others in groups and sessions
// of their own, all deaf to polite signals. Each holds the pipe open, so its end is the death of the last.
const family = `exec 9>"$0"; trap '' HUP INT TERM; (sleep 300 &); sleep 300 & timeout 300 sleep 300 &
(setsid env -i sh -c '/bin/sleep 300 & echo started >&9' &); wait`

func TestAKilledWorkerTakesItsCommandsWithIt(t *testing.T) {
	w := newWorld(t)
	path := filepath.Join(t.TempDir(), "pipe")
	require.NoError(t, syscall.Mkfifo(path, 0o600))
	_, err := w.open().Submit(t.Context(), store.Request{})
	require.NoError(t, err)
	worker := rig.Serve(t, "worker", w.settings, "worker", "--", "sh", "-c", family, path)

	started, gone := make(chan struct{}), make(chan error, 1)
	go func() {
		pipe, err := os.Open(path)
		if err == nil {
			defer pipe.Close()
			_, err = bufio.NewReader(pipe).ReadString('\n')
		}
		if err == nil {
			close(started)
			_, err = io.Copy(io.Discard, pipe)
		}
		gone <- err
	}()
	select {
	case <-started:
	case <-time.After(rig.Patience):
		t.Fatal("the command never started")
	}
	require.Empty(t, gone)

	worker.Kill()
	select {
	case err := <-gone:
		require.NoError(t, err)
	case <-time.After(rig.Patience):
		t.Fatal("a process of the command outlived its worker")
	}
}
