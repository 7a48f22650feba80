package worker_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
)

const soundScript = "#!/bin/sh\necho $SIGNAL_ID >>\"$RAN\"\n"

// install replaces a file as a deploy would. It writes through a shell, since a file that
// this process had open could be inherited by another test's child, and so be busy.
func install(t *testing.T, path, text, mode string) {
	spin := &worker.Spin{Signal: store.Signal{Payload: []byte(text)}}
	require.NoError(t, shell(`cat >"$1.new" && chmod $2 "$1.new" && mv "$1.new" "$1"`, path, mode).Handle(t.Context(), spin))
}

// A breakage makes a sound script unfit to start.
type breakage struct {
	cause string
	// before goes before the script in the command.
	before []string
	// unforeseen says that only a try can show it.
	unforeseen bool
	// inflict returns how to undo it, unless installing the script again does.
	inflict func(t *testing.T, path string) (undo func())
}

func replacedBy(text, mode string) func(*testing.T, string) func() {
	return func(t *testing.T, path string) func() {
		install(t, path, text, mode)
		return nil
	}
}

func removed(t *testing.T, path string) func() {
	require.NoError(t, os.Remove(path))
	return nil
}

var breakages = map[string]breakage{
	"removed":                    {cause: "no such file", inflict: removed},
	"removed from under sh":      {cause: "its script", before: []string{"sh", "-eu"}, inflict: removed},
	"removed from under timeout": {cause: "no such file", before: []string{"timeout", "-k", "5", "1m", "env", "A=b"}, inflict: removed},
	"removed from under nice sh": {cause: "its script", before: []string{"nice", "-n", "1", "sh"}, inflict: removed},
	"not executable":             {cause: "permission denied", inflict: replacedBy(soundScript, "644")},
	"CRLF":                       {cause: "Windows line endings", inflict: replacedBy(strings.ReplaceAll(soundScript, "\n", "\r\n"), "755")},
	"CRLF under env":             {cause: "Windows line endings", inflict: replacedBy("#!/usr/bin/env sh\r\ntrue\r\n", "755")},
	"byte order mark":            {cause: "byte order mark", inflict: replacedBy("\ufeff"+soundScript, "755")},
	"empty":                      {cause: "#!/bin/sh", inflict: replacedBy("", "755")},
	"no interpreter":             {cause: "its interpreter", inflict: replacedBy("#!/no/such/shell\n", "755")},
	"no interpreter under env":   {cause: "PATH", inflict: replacedBy("#!/usr/bin/env no-such-shell\n", "755")},
	"for another machine":        {cause: "exec format error", unforeseen: true, inflict: replacedBy("\x7fELF\x00\x00", "755")},
	"still being written": {cause: "text file busy", unforeseen: true, inflict: func(t *testing.T, path string) func() {
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		require.NoError(t, err)
		return func() { require.NoError(t, file.Close()) }
	}},
}

func TestAHandlerThatCannotStartCostsNothing(t *testing.T) {
	for name, b := range breakages {
		t.Run(name, func(t *testing.T) {
			w, dir := newWorld(t), t.TempDir()
			path, ran := filepath.Join(dir, "handler"), filepath.Join(dir, "ran")
			install(t, path, soundScript, "755")
			command := worker.Command{Args: append(b.before, path), Env: []string{"RAN=" + ran, "PATH=" + os.Getenv("PATH")}}
			pool := w.runHandler(w.store, worker.Config{Concurrency: 4}, command)
			require.NoError(t, pool.Ready())

			undo := b.inflict(t, path)
			if _, err := worker.New(w.store, worker.Config{}, command); !b.unforeseen {
				require.ErrorContains(t, err, b.cause, "at start-up")
			}
			var ids []string
			for i := range 20 {
				ids = append(ids, w.submit(store.Request{AtMostOnce: i%2 == 0, MaxAttempts: 1 + i%3}))
			}
			w.until("the suspension", func() bool { return pool.metric("worker_suspended") == 1 })
			require.ErrorContains(t, pool.Ready(), b.cause)
			if b.unforeseen {
				w.until("a trial", func() bool { return w.get(ids[0]).Fence > 2 })
			}
			assert.Zero(t, w.get(ids[19]).Fence, "it has stopped claiming")

			if undo != nil {
				undo()
			} else {
				install(t, path, soundScript, "755")
			}
			for _, id := range ids {
				signal := w.await(id, store.Completed)
				assert.Equal(t, 1, signal.Attempt)
				assert.Subset(t, []store.Outcome{store.OutcomeReleased}, outcomes(signal))
			}
			text, err := os.ReadFile(ran)
			require.NoError(t, err)
			assert.ElementsMatch(t, ids, strings.Fields(string(text)))
			w.until("readiness", func() bool { return pool.Ready() == nil && pool.metric("worker_suspended") == 0 })
		})
	}
}

func TestAGoHandlerCanSayThatItNeverBegan(t *testing.T) {
	w := newWorld(t)
	var mended atomic.Bool
	pool := w.run(w.store, worker.Config{}, func(context.Context, *worker.Spin) error {
		if mended.Load() {
			return nil
		}
		return worker.NotStarted(errors.New("no licence"))
	})
	id := w.submit(store.Request{AtMostOnce: true})
	w.until("a second try", func() bool { return len(w.get(id).History) > 1 })
	require.ErrorContains(t, pool.Ready(), "no licence")
	mended.Store(true)
	assert.Equal(t, 1, w.await(id, store.Completed).Attempt)
}

func TestWorkDoneBeforeACommandIsNotRepeatedForItsSake(t *testing.T) {
	w := newWorld(t)
	var effects atomic.Int64
	pool := w.run(w.store, worker.Config{}, func(ctx context.Context, spin *worker.Spin) error {
		effects.Add(1)
		return worker.Command{Args: []string{"/no/such/program"}}.Handle(ctx, spin)
	})
	assert.True(t, w.await(w.submit(store.Request{AtMostOnce: true}), store.Timeout).RequiresManualReview)
	assert.EqualValues(t, 1, effects.Load())
	require.Error(t, pool.Ready())
}

func TestAScriptThatFailsAsItGoesAwayIsNotTakenForUnstarted(t *testing.T) {
	w, path := newWorld(t), filepath.Join(t.TempDir(), "handler")
	install(t, path, "#!/bin/sh\nrm \"$0\"; sh \"$0\"\n", "755")
	w.runHandler(w.store, worker.Config{}, worker.Command{Args: []string{path}, Env: os.Environ()})
	assert.True(t, w.await(w.submit(store.Request{AtMostOnce: true}), store.Timeout).RequiresManualReview)
}

func TestUncertainOutweighsNotStarted(t *testing.T) {
	w := newWorld(t)
	w.run(w.store, worker.Config{}, func(context.Context, *worker.Spin) error {
		return worker.Uncertain(worker.NotStarted(errors.New("the second step never began")))
	})
	assert.True(t, w.await(w.submit(store.Request{AtMostOnce: true}), store.Timeout).RequiresManualReview)
}

func TestAChildThatCannotLoadIsAnOrdinaryFailure(t *testing.T) {
	w := newWorld(t)
	w.runHandler(w.store, worker.Config{}, shell("echo 'sh: error while loading shared libraries: libx.so' >&2; exit 127"))
	assert.Len(t, w.await(w.submit(store.Request{AtMostOnce: true}), store.Failed).History, 1)
}

func TestOnlyWhatACommandRunsMustExist(t *testing.T) {
	t.Parallel()
	bare := filepath.Join(t.TempDir(), "bare")
	install(t, bare, "true\n", "755")
	for command, sound := range map[string]bool{
		"sh|-c|./gone": false, "sh|-c|exec /no/such": false, "nohup|./gone": false, "env|-i|./gone": true,
		"sh|-c|make && ./gone": true, "sh|-c|cat|/no/such": true, "timeout|5|cat|/no/such": true, "env|-C|/tmp|./gone": true,
		"env|a=/no/such|true": true, "timeout|5|" + bare: true, "python3|-m|gone": true, "python3|-c|a/b": true, "cat|/no/such": true,
	} {
		assert.Equal(t, sound, worker.Command{Args: strings.Split(command, "|")}.Validate() == nil, command)
	}
}
