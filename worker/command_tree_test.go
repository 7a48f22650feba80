package worker_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
)

// A lifeline is a named pipe that every process of a command holds open, as descriptor 9.
type lifeline struct {
	path string
	fd   int
}

func newLifeline(t *testing.T) lifeline {
	l := lifeline{path: filepath.Join(t.TempDir(), "lifeline")}
	require.NoError(t, syscall.Mkfifo(l.path, 0o600))
	var err error
	l.fd, err = syscall.Open(l.path, syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = syscall.Close(l.fd) })
	return l
}

// command runs a script that may use $1 for a folder of its own.
func (l lifeline) command(script string) worker.Command {
	return shell(`exec 9>"$1/lifeline"; `+script, filepath.Dir(l.path))
}

func (l lifeline) anyAlive() bool {
	_, err := syscall.Read(l.fd, make([]byte, 1))
	return errors.Is(err, syscall.EAGAIN)
}

func (l lifeline) has(file string) bool {
	_, err := os.Stat(filepath.Join(filepath.Dir(l.path), file))
	return err == nil
}

// family makes descendants in every way, all deaf to SIGTERM, and then the file "ready".
const family = `trap '' TERM HUP INT
sleep 600 &
timeout 600 sh -c 'trap "" TERM; sleep 600' &
(setsid sh -c 'sleep 600 & touch "$0/daemon"' "$1" >/dev/null 2>&1 &)
setsid env -i /bin/sleep 600 &
setsid sh -c 'kill -STOP $$' &
setsid sh -c 'while :; do (sleep 600 &); sleep 0.2; done' &
until [ -e "$1/daemon" ]; do sleep 0.05; done
touch "$1/ready"
`

func TestNoDescendantOutlivesItsClaim(t *testing.T) {
	type trial struct {
		*world
		id   string
		pool runningPool
		cut  func()
	}
	for name, tc := range map[string]struct {
		then   string
		maxRun time.Duration
		end    func(trial)
	}{
		"a failure":     {then: "exit 1"},
		"its own death": {then: "kill -KILL $$"},
		"a cancel":      {then: "wait", end: func(x trial) { require.NoError(x, second(x.store.Cancel(x.Context(), x.id))) }},
		"a run limit":   {then: "wait", maxRun: 3 * time.Second},
		"a shutdown":    {then: "wait", end: func(x trial) { require.NoError(x, x.pool.stop()) }},
		"a lost claim":  {then: "wait", end: func(x trial) { x.cut() }},
		"a cancel, with its group frozen": {then: "kill -STOP 0", end: func(x trial) {
			require.NoError(x, second(x.store.Cancel(x.Context(), x.id)))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w, l := newWorld(t), newLifeline(t)
			w.distribute(w.store)
			st, link := w.behindLink()
			defer link.Restore()
			pool := w.run(st, worker.Config{Timing: brisk, MaxRun: tc.maxRun}, l.command(family+tc.then).Handle)
			id := w.submit(store.Request{AtMostOnce: true})
			w.until("the family", func() bool { return l.has("ready") })
			if tc.end != nil {
				require.True(t, l.anyAlive())
				tc.end(trial{w, id, pool, link.Cut})
			}
			w.until("the claim's end", func() bool { return w.get(id).Phase.Terminal() })
			assert.False(t, l.anyAlive())
		})
	}
}

func second[T any](_ T, err error) error { return err }

func TestAKilledSupervisorLeavesNothingRunning(t *testing.T) {
	t.Parallel()
	for _, kill := range []string{"kill -KILL $PPID; wait", "kill -KILL 0"} {
		l := newLifeline(t)
		marked := strings.Replace(family, "env -i ", "", 1)
		assert.True(t, worker.IsUncertain(l.command(marked+kill).Handle(t.Context(), &worker.Spin{})), kill)
		assert.Eventually(t, func() bool { return !l.anyAlive() }, patience, 10*time.Millisecond, kill)
	}
}

func TestTheWholeTreeHasItsGrace(t *testing.T) {
	t.Parallel()
	const child = `sh -c 'trap "sleep 2 && touch $0/undone; exit" TERM; touch $0/ready; sleep 600 & wait' "$1"`
	for name, script := range map[string]string{
		"under a wrapper that dies at once": child + "; exit",
		"in a session of its own":           "setsid " + child + " & wait",
		"out of reach of a kill 0":          `trap '' TERM; env --default-signal setsid ` + child + ` & until [ -e "$1/ready" ]; do sleep 0.05; done; kill 0; exit 1`,
		"left by a failure":                 child + ` & until [ -e "$1/ready" ]; do sleep 0.05; done; exit 1`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newLifeline(t)
			ctx, cancel := context.WithCancel(t.Context())
			ended := make(chan error, 1)
			go func() { ended <- l.command(script).Handle(ctx, &worker.Spin{}) }()
			require.Eventually(t, func() bool { return l.has("ready") }, patience, 10*time.Millisecond)
			defer cancel()
			if !strings.HasSuffix(script, "exit 1") {
				cancel()
			}
			require.Error(t, <-ended)
			assert.True(t, l.has("undone"))
			assert.False(t, l.anyAlive())
		})
	}
}

// A lockedBuffer is a log that a test can read while it is written.
type lockedBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func TestASuccessKillsItsGroupAndSparesItsDaemon(t *testing.T) {
	w, group := newWorld(t), newLifeline(t)
	var log lockedBuffer
	const daemon = `setsid sh -c 'until [ -e $0/go-on ]; do sleep 0.05; done; echo out; echo err >&2; touch $0/went-on' "$1" 9>&- &`
	pool := w.run(w.store, worker.Config{Concurrency: 1, Logger: zerolog.New(&log)},
		group.command(`[ "$SIGNAL_FINGERPRINT" = fails ] && exit 65; sleep 600 & `+daemon).Handle)
	w.await(w.submit(store.Request{}), store.Completed)
	assert.False(t, group.anyAlive())
	assert.Regexp(t, `"processes":\["sleep \(\d+\)"\].*left running`, log.String())

	// Neither a later failure in the same slot nor the worker's end is the daemon's business.
	w.await(w.submit(store.Request{Fingerprint: "fails"}), store.Failed)
	require.NoError(t, pool.stop())
	require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(group.path), "go-on"), nil, 0o600))
	w.until("the daemon", func() bool { return group.has("went-on") })
}

func TestACommandThatMakesItsOwnSessionIsWaitedFor(t *testing.T) {
	t.Parallel()
	l := newLifeline(t)
	require.EqualError(t, l.command(`exec setsid sh -c 'sleep 0.3; exit 3'`).Handle(t.Context(), &worker.Spin{}), "exit status 3")
}

func TestASlotReusesItsSupervisorAndReplacesADeadOne(t *testing.T) {
	w := newWorld(t)
	var out lockedBuffer
	command := shell("echo $PPID")
	command.Stdout = &out
	pool := w.run(w.store, worker.Config{Concurrency: 1}, command.Handle)
	supervisorOfNext := func() (pid int) {
		assert.Empty(t, w.await(w.submit(store.Request{AtMostOnce: true}), store.Completed).History)
		lines := strings.Fields(out.String())
		pid, err := strconv.Atoi(lines[len(lines)-1])
		require.NoError(t, err)
		return pid
	}
	first := supervisorOfNext()
	require.Equal(t, first, supervisorOfNext())

	require.NoError(t, syscall.Kill(first, syscall.SIGKILL))
	w.until("its death", func() bool { pid, _ := syscall.Wait4(first, nil, syscall.WNOHANG, nil); return pid == first })
	next := supervisorOfNext()
	require.NotEqual(t, first, next)
	require.NoError(t, pool.stop())
	assert.ErrorIs(t, syscall.Kill(next, 0), syscall.ESRCH)
}
