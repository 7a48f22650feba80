package worker_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/internal/testdb/proxy"
	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
)

func TestTheDeadlineIsTheSignalsOrTheKindsOrThePools(t *testing.T) {
	w := newWorld(t)
	w.run(w.store, worker.Config{MaxRun: time.Hour, Kinds: map[string]worker.KindLimits{"long": {MaxRun: 2 * time.Hour}}},
		func(ctx context.Context, spin *worker.Spin) error {
			deadline, _ := ctx.Deadline()
			return spin.SetOutput(time.Until(deadline).Round(time.Hour).Hours())
		})
	for want, req := range map[string]store.Request{"1": {}, "2": {Kind: "long"}, "3": {Kind: "long", MaxRun: 3 * time.Hour}} {
		assert.Equal(t, want, string(w.await(w.submit(req), store.Completed).Output))
	}
}

// A connection that is given the context's deadline may fail before the context has ended.
func TestAnErrorAtTheDeadlineIsTheRunLimit(t *testing.T) {
	w := newWorld(t)
	w.run(w.store, worker.Config{}, func(ctx context.Context, _ *worker.Spin) error {
		deadline, _ := ctx.Deadline()
		time.Sleep(time.Until(deadline) - 20*time.Millisecond)
		return os.ErrDeadlineExceeded
	})
	assert.True(t, w.await(w.submit(store.Request{AtMostOnce: true, MaxRun: time.Second}), store.Timeout).RequiresManualReview)
}

func TestASpinsLoggersBearItsID(t *testing.T) {
	w := newWorld(t)
	for queue, configure := range map[string]func(*worker.Config, lines){
		"zerolog": func(c *worker.Config, log lines) { c.Logger = zerolog.New(log) },
		"slog":    func(c *worker.Config, log lines) { c.Slog = slog.New(slog.NewJSONHandler(log, nil)) },
		"silent":  func(*worker.Config, lines) {},
	} {
		cfg, log := worker.Config{Queues: []string{queue}}, make(lines, 100)
		configure(&cfg, log)
		w.run(w.store, cfg, func(_ context.Context, spin *worker.Spin) error {
			spin.Logger().Info().Msg("first")
			spin.Slog().Info("second")
			return nil
		})
		id := w.await(w.submit(store.Request{Queue: queue}), store.Completed).ID
		if queue != "silent" {
			assert.Contains(t, w.logged(log, "first"), id)
			assert.Contains(t, w.logged(log, "second"), id)
		}
	}
}

func TestProgressAtAnyRateIsFewWrites(t *testing.T) {
	w := newWorld(t)
	st, link := w.behindLink()
	var updates atomic.Int64
	link.Set(proxy.Trap{Request: func(command []byte) bool {
		if bytes.Contains(command, []byte("progress")) {
			updates.Add(1)
		}
		return false
	}})
	finish, began := make(chan struct{}), time.Now()
	w.run(st, worker.Config{}, func(ctx context.Context, spin *worker.Spin) error {
		for i := range int64(100_000) {
			assert.NoError(t, spin.ReportProgress(i+1, 200_000, "rows"))
		}
		select {
		case <-finish:
		case <-ctx.Done():
		}
		return spin.ReportProgress(200_000, 200_000, "")
	})
	id := w.submit(store.Request{})
	w.until("the report", func() bool { return w.get(id).Progress.Done == 100_000 })
	close(finish)
	assert.EqualValues(t, 200_000, w.await(id, store.Completed).Progress.Done)
	assert.LessOrEqual(t, updates.Load(), 2+int64(time.Since(began)/time.Second))
}

func TestAOnceStepThatEndsInAnOutageNeedsNoReview(t *testing.T) {
	for name, stepErr := range map[string]error{"it happened": nil, "it did not": errors.New("declined")} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			st, link := w.behindLink()
			var runs atomic.Int64
			gaveUp := make(chan error, 1)
			w.run(st, worker.Config{Timing: brisk}, func(ctx context.Context, spin *worker.Spin) error {
				_, err := worker.StepOnce(ctx, spin, "pay", func(context.Context) (int, error) {
					if runs.Add(1) > 1 {
						return 2, nil
					}
					link.Cut()
					return 1, stepErr
				})
				if spin.Fence == 1 {
					gaveUp <- context.Cause(ctx)
				}
				return err
			})
			id := w.submit(store.Request{})
			require.ErrorIs(t, receive(w, gaveUp), worker.ErrClaimLost)
			link.Restore()

			signal := w.await(id, store.Completed)
			assert.Equal(t, stepErr == nil, runs.Load() == 1)
			assert.Equal(t, fmt.Sprint(runs.Load()), string(signal.Steps[0].Result))
		})
	}
}

func TestAShutdownKeepsWhatAStepHasDoneAndBeginsNoOther(t *testing.T) {
	w, began := newWorld(t), make(chan struct{})
	pool := w.run(w.store, worker.Config{}, func(ctx context.Context, spin *worker.Spin) error {
		_, err := worker.StepOnce(ctx, spin, "pay", func(ctx context.Context) (int, error) {
			close(began)
			<-ctx.Done()
			return 1, nil
		})
		assert.NoError(t, err)
		assert.NoError(t, spin.SaveCheckpoint(ctx, "paid"))
		_, err = worker.StepOnce(ctx, spin, "ship", func(context.Context) (int, error) { return 2, nil })
		return err
	})
	id := w.submit(store.Request{})
	receive(w, began)
	require.NoError(t, pool.stop())

	signal := w.get(id)
	assert.Equal(t, store.Pending, signal.Phase)
	assert.Len(t, signal.Steps, 1)
	assert.JSONEq(t, `"paid"`, string(signal.Checkpoint))
}

func TestAnAcknowledgedSpinStillHasItsSteps(t *testing.T) {
	w := newWorld(t)
	var runs atomic.Int64
	w.run(w.store, worker.Config{}, func(ctx context.Context, spin *worker.Spin) error {
		n, err := worker.Step(ctx, spin, "count", func(context.Context) (int64, error) { return runs.Add(1), nil })
		if err == nil && spin.Snoozes < 2 {
			return worker.Snooze(0)
		}
		return cmp.Or(err, spin.SetOutput(n))
	})
	signal := w.await(w.submit(store.Request{AtMostOnce: true}), store.Completed) // which is acknowledged by a write of its own
	assert.Equal(t, "1", string(signal.Output))
}

func TestStepsRunOnALiteralSpin(t *testing.T) {
	spin := &worker.Spin{Signal: store.Signal{Steps: []store.Step{{Name: "known", Result: []byte("1")}}}}
	for name, want := range map[string]int{"known": 1, "new": 2} {
		got, err := worker.StepOnce(t.Context(), spin, name, func(context.Context) (int, error) { return 2, nil })
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	spin.Slog().Error("nobody hears this")
	assert.NoError(t, errors.Join(spin.SetOutput(1), spin.SaveCheckpoint(t.Context(), 1), spin.LoadCheckpoint(new(int)), spin.ReportProgress(1, 2, "")))
}

func TestStepsAndTheHandlersOwnTransaction(t *testing.T) {
	type work = func(context.Context) (any, error)
	for name, tc := range map[string]struct {
		handle  func(ctx context.Context, spin *worker.Spin, inTransaction func(work) work, pay work) (any, error)
		refusal string
	}{
		"a step inside": {refusal: "outlast an abort", handle: func(ctx context.Context, spin *worker.Spin, inTransaction func(work) work, pay work) (any, error) {
			return inTransaction(func(ctx context.Context) (any, error) { return worker.Step(ctx, spin, "pay", pay) })(ctx)
		}},
		"a checkpoint inside": {refusal: "outlast an abort", handle: func(ctx context.Context, spin *worker.Spin, inTransaction func(work) work, _ work) (any, error) {
			return inTransaction(func(ctx context.Context) (any, error) { return nil, spin.SaveCheckpoint(ctx, 1) })(ctx)
		}},
		"inside a step": {handle: func(ctx context.Context, spin *worker.Spin, inTransaction func(work) work, pay work) (any, error) {
			return worker.Step(ctx, spin, "pay", inTransaction(pay))
		}},
		"inside a once step": {refusal: "take it out", handle: func(ctx context.Context, spin *worker.Spin, inTransaction func(work) work, pay work) (any, error) {
			return worker.StepOnce(ctx, spin, "pay", inTransaction(pay))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w, client, returned := newWorld(t), testdb.Client(t), make(chan error, 5)
			payments := client.Database(w.database).Collection("payments")
			require.NoError(t, payments.Database().CreateCollection(t.Context(), payments.Name()))
			w.run(w.open(store.Config{Client: client}), worker.Config{}, func(ctx context.Context, spin *worker.Spin) error {
				inTransaction := func(do work) work {
					return func(ctx context.Context) (any, error) {
						session, err := client.StartSession()
						if err != nil {
							return nil, err
						}
						defer session.EndSession(ctx)
						return session.WithTransaction(ctx, do)
					}
				}
				_, err := tc.handle(ctx, spin, inTransaction, func(ctx context.Context) (any, error) {
					_, err := payments.InsertOne(ctx, bson.M{})
					return nil, cmp.Or(err, spin.Complete(ctx))
				})
				returned <- err
				return err
			})
			id := w.submit(store.Request{})
			err := receive(w, returned)
			paid, countErr := payments.CountDocuments(t.Context(), bson.M{})
			require.NoError(t, countErr)
			if tc.refusal == "" {
				require.NoError(t, err)
				assert.EqualValues(t, 1, paid)
				return
			}
			require.ErrorContains(t, err, tc.refusal)
			assert.Zero(t, paid)
			assert.Empty(t, w.await(id, store.Failed).Steps)
		})
	}
}

// An ordinary error would tell the handler that nothing was paid.
func TestAStepThatSucceededOutwaitsItsCallersContext(t *testing.T) {
	w := newWorld(t)
	st, link := w.behindLink()
	w.run(st, worker.Config{}, func(ctx context.Context, spin *worker.Spin) error {
		brief, cancel := context.WithCancel(ctx)
		defer cancel()
		_, err := worker.StepOnce(brief, spin, "pay", func(context.Context) (int, error) {
			cancel()
			for range 2 { // the driver tries twice
				link.Set(proxy.Trap{Request: proxy.Command("insert"), Spring: func([]byte) bool { return false }})
			}
			return 1, nil
		})
		assert.NoError(t, err)
		return err
	})
	assert.Len(t, w.await(w.submit(store.Request{AtMostOnce: true}), store.Completed).Steps, 1)
}

func TestParallelStepsDoNotEachWaitOutAnOutage(t *testing.T) {
	const steps = 40 // whose timeouts, one after another, would outlast the test's patience
	w, returned := newWorld(t), make(chan struct{}, 2)
	st, link := w.behindLink()
	var runs atomic.Int64
	w.run(st, worker.Config{Timing: brisk}, func(ctx context.Context, spin *worker.Spin) error {
		defer func() { returned <- struct{}{} }()
		var group errgroup.Group
		allBegun := make(chan struct{})
		for i := range steps {
			group.Go(func() error {
				_, err := worker.Step(ctx, spin, fmt.Sprint(i), func(context.Context) (int, error) {
					if runs.Add(1) == steps {
						link.Cut()
						close(allBegun)
					}
					<-allBegun
					return i, nil
				})
				return err
			})
		}
		return group.Wait()
	})
	id := w.submit(store.Request{})
	receive(w, returned)
	link.Restore()
	assert.Len(t, w.await(id, store.Completed).Steps, steps)
	assert.EqualValues(t, steps, runs.Load())
}

func TestASpinThatMustStopCanSaveAgainAfterAFailure(t *testing.T) {
	w := newWorld(t)
	st, link := w.behindLink()
	w.run(st, worker.Config{}, func(ctx context.Context, spin *worker.Spin) error {
		<-ctx.Done()
		link.Cut()
		assert.Error(t, spin.SaveCheckpoint(ctx, 1))
		link.Restore()
		assert.Eventually(t, func() bool { return spin.SaveCheckpoint(ctx, 2) == nil }, patience/2, 10*time.Millisecond)
		return nil
	})
	assert.Equal(t, "2", string(w.await(w.submit(store.Request{MaxRun: time.Millisecond}), store.Completed).Checkpoint))
}
