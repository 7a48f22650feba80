package worker_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/internal/testdb/proxy"
	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
)

func TestAMuxServesItsKindsThroughItsMiddleware(t *testing.T) {
	w := newWorld(t)
	double := store.Kind[int]{Name: "double", Queue: "sums"}
	trail, mux := make(chan string, 3), worker.NewMux()
	noting := func(name string) worker.Middleware {
		return func(next worker.Handler) worker.Handler {
			return worker.HandlerFunc(func(ctx context.Context, spin *worker.Spin) error {
				trail <- name
				return next.Handle(ctx, spin)
			})
		}
	}
	mux.Use(noting("outer"))
	worker.On(mux, double, func(_ context.Context, spin *worker.Spin, n int) error { return spin.SetOutput(2 * n) })
	mux.Use(noting("inner"))
	assert.Panics(t, func() { mux.Route("double", mux) })
	w.runHandler(w.store, worker.Config{}, mux)

	signal, err := w.store.Await(t.Context(), w.submit(double.Request(21)))
	require.NoError(t, err)
	assert.Equal(t, "42", string(signal.Output))
	assert.Equal(t, []string{"outer", "inner"}, []string{<-trail, <-trail})
}

// lines collects a log.
type lines chan string

func (l lines) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
}

func (w *world) logged(log lines, text string) (line string) {
	w.Helper()
	for !strings.Contains(line, text) {
		line = receive(w, log)
	}
	return line
}

func TestARollingDeployFailsNoNewKind(t *testing.T) {
	w, log := newWorld(t), make(lines, 100)
	old := w.runHandler(w.store, worker.Config{Slog: slog.New(slog.NewJSONHandler(log, nil))}, worker.NewMux())
	id := w.submit(store.Request{Kind: "new", AtMostOnce: true})
	w.until("a snooze", func() bool { return old.metric("spins_total", "snoozed") > 0 })
	assert.Positive(t, old.metric("unknown_kinds_total", "default"))
	assert.Contains(t, w.logged(log, "no handler"), `"kind":"new"`)

	require.NoError(t, old.stop())
	w.run(w.store, worker.Config{}, succeed)
	signal := w.await(id, store.Completed)
	assert.Equal(t, 1, signal.Attempt)
	assert.Empty(t, signal.History)
}

func TestImportsCannotHoldUpACharge(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg   worker.Config
		queue string
	}{
		"by queue": {worker.Config{QueueSlots: map[string]int{"imports": 2}}, "shop"},
		"by kind":  {worker.Config{Kinds: map[string]worker.KindLimits{"import": {Slots: 2}}}, "imports"},
	} {
		t.Run(name, func(t *testing.T) {
			w, finish := newWorld(t), make(chan struct{})
			var imports []string
			for range 8 {
				imports = append(imports, w.submit(store.Request{Queue: "imports", Kind: "import"}))
			}
			var running atomic.Int64
			tc.cfg.Queues, tc.cfg.Concurrency, tc.cfg.PollEvery = []string{"imports", "shop"}, 4, time.Hour // a freed slot must wake the claimer
			w.run(w.store, tc.cfg, func(ctx context.Context, spin *worker.Spin) error {
				if spin.Kind == "import" {
					defer running.Add(-1)
					assert.LessOrEqual(t, running.Add(1), int64(2))
					select {
					case <-finish:
					case <-ctx.Done():
					}
				}
				return nil
			})
			w.until("two imports", func() bool { return running.Load() == 2 })
			w.await(w.submit(store.Request{Queue: tc.queue, Kind: "charge"}), store.Completed)
			assert.Zero(t, w.get(imports[7]).Fence, "it waits unclaimed")

			close(finish)
			for _, id := range imports {
				assert.EqualValues(t, 1, w.await(id, store.Completed).Fence)
			}
		})
	}
}

func TestAKindsSlotsHoldAcrossQueues(t *testing.T) {
	w, queues := newWorld(t), []string{"a", "b", "c"}
	var ids []string
	for i := range 60 {
		ids = append(ids, w.submit(store.Request{Queue: queues[i%3], Kind: "slow"}))
	}
	var running atomic.Int64
	w.run(w.store, worker.Config{Queues: queues, Concurrency: 64, Kinds: map[string]worker.KindLimits{"slow": {Slots: 1}}},
		func(context.Context, *worker.Spin) error {
			defer running.Add(-1)
			assert.EqualValues(t, 1, running.Add(1))
			time.Sleep(time.Millisecond)
			return nil
		})
	for _, id := range ids {
		w.await(id, store.Completed)
	}
}

func TestARouteThatCannotStartSuspendsOnlyItsKind(t *testing.T) {
	w, mux := newWorld(t), worker.NewMux()
	var mended atomic.Bool
	mux.Route("sound", worker.HandlerFunc(succeed))
	mux.Route("broken", worker.HandlerFunc(func(context.Context, *worker.Spin) error {
		if mended.Load() {
			return nil
		}
		return worker.NotStarted(errors.New("no licence"))
	}))
	var broken []string
	for range 10 {
		broken = append(broken, w.submit(store.Request{Kind: "broken", Target: "db-1", AtMostOnce: true}))
	}
	pool := w.runHandler(w.store, worker.Config{}, mux)
	w.until("a trial", func() bool { return w.get(broken[0]).Fence > 1 })
	require.ErrorContains(t, pool.Ready(), `of the kind "broken"`)
	w.await(w.submit(store.Request{Kind: "sound", Target: "db-1"}), store.Completed)

	mended.Store(true)
	for _, id := range broken {
		assert.Equal(t, 1, w.await(id, store.Completed).Attempt)
	}
	w.until("readiness", func() bool { return pool.Ready() == nil })
}

func TestCapsAreRefusedByName(t *testing.T) {
	assert.ErrorContains(t, worker.Config{QueueSlots: map[string]int{"improts": 1}}.Validate(), `QueueSlots names "improts"`)
	assert.ErrorContains(t, worker.Config{QueueSlots: map[string]int{"default": 0}}.Validate(), "QueueSlots must be 1 or more")
	assert.ErrorContains(t, worker.Config{Kinds: map[string]worker.KindLimits{"k": {Slots: -1}}}.Validate(), "Kinds")
}

func TestAStalledQueueHoldsUpNoOtherThroughAKindsLimit(t *testing.T) {
	w := newWorld(t)
	st, link := w.behindLink()
	stalled, resume := make(chan struct{}), make(chan struct{})
	defer close(resume)
	link.Set(proxy.Trap{Request: proxy.Command("findAndModify"), Spring: func([]byte) bool {
		close(stalled)
		<-resume
		return true
	}})
	first := w.submit(store.Request{Queue: "a", Kind: "import"})
	w.run(st, worker.Config{Queues: []string{"a", "b"}, QueueSlots: map[string]int{"a": 1}, Kinds: map[string]worker.KindLimits{"import": {Slots: 2}}}, succeed)
	receive(w, stalled)
	w.await(w.submit(store.Request{Queue: "b", Kind: "import"}), store.Completed)
	assert.Zero(t, w.get(first).Fence, "its claim is still on its way")
}
