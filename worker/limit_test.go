package worker_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
	"github.com/signal-spindle/spindle/worker/workertest"
)

func TestPoolsAndALoneClaimerShareOneRateAndRetriesCount(t *testing.T) {
	const signals, perSecond, burst = 40, 40, 10
	w := newWorld(t)
	require.NoError(t, w.store.SetLimits(t.Context(), "default", store.Limits{Rate: store.Pace{Starts: perSecond, Per: time.Second}, Burst: burst}))
	started := make(chan time.Time, 10*signals)
	spin := func(signal *store.Signal) error {
		started <- signal.ClaimedAt
		if signal.Attempt == 1 {
			return errors.New("the first attempt fails")
		}
		return nil
	}
	for range 3 {
		w.run(w.open(store.Config{URI: testdb.URI(t)}), worker.Config{Concurrency: 32}, func(_ context.Context, s *worker.Spin) error { return spin(&s.Signal) })
	}
	w.background(func(ctx context.Context) error { // as the gateway claims for a worker over HTTP
		for w.store.WaitForWork(ctx, "default", 50*time.Millisecond) {
			claims, _ := w.store.Claim(ctx, store.ClaimRequest{Queue: "default", Worker: "lone", Max: 4, Acknowledge: true})
			for _, c := range claims {
				if err := spin(&c.Signal); err != nil {
					_, _ = w.store.Fail(ctx, c, store.Failure{Error: err.Error()})
				} else {
					_ = w.store.Complete(ctx, c)
				}
			}
		}
		return nil
	})

	results, err := w.store.SubmitBatch(t.Context(), slices.Repeat([]store.Request{{MaxAttempts: 5}}, signals))
	require.NoError(t, err)
	for _, result := range results {
		assert.Equal(t, 2, w.await(result.ID, store.Completed).Attempt)
	}
	starts := make([]time.Time, 2*signals)
	for i := range starts {
		starts[i] = receive(w, started)
	}
	slices.SortFunc(starts, time.Time.Compare)
	for i, from := range starts {
		for n, to := range starts[i:] {
			require.LessOrEqual(t, float64(n+1), burst+perSecond*to.Sub(from).Seconds()+1e-6)
		}
	}
}

func TestAHandlerThrottlesItsGroup(t *testing.T) {
	w := newWorld(t)
	w.run(w.store, worker.Config{}, func(_ context.Context, spin *worker.Spin) error {
		if spin.Group == "noisy" {
			return fmt.Errorf("the partner said 429: %w", worker.Throttle(time.Hour))
		}
		return nil
	})
	first := w.submit(store.Request{Group: "noisy", AtMostOnce: true})
	w.until("the throttle", func() bool { return w.get(first).Snoozes == 1 })
	assert.Zero(t, w.get(first).Attempt)
	held := w.submit(store.Request{Group: "noisy"})
	w.await(w.submit(store.Request{Group: "quiet"}), store.Completed)
	assert.Zero(t, w.get(held).Fence)
}

func TestAThrottleIsASnoozeUnlessItIsPermanentOrUncertain(t *testing.T) {
	t.Parallel()
	handler := worker.HandlerFunc(func(context.Context, *worker.Spin) error { return worker.Throttle(time.Minute) })
	report := workertest.Run(t, handler, store.Request{Group: "a"}).Again()
	assert.Equal(t, store.Pending, report.Phase)
	assert.EqualValues(t, 2, report.Snoozes)
	assert.Zero(t, report.Attempt)
	delay, throttled := worker.ThrottleDelay(report.Err)
	assert.True(t, throttled)
	assert.Equal(t, time.Minute, delay)

	for _, err := range []error{nil, worker.Snooze(time.Minute), worker.Permanent(report.Err), worker.Uncertain(report.Err)} {
		_, throttled := worker.ThrottleDelay(err)
		assert.False(t, throttled, "%v", err)
	}
}

func TestACommandGetsItsGroup(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "$(a) b\n", stdoutOf(t, shell(`echo "$SIGNAL_GROUP"`), store.Signal{Group: "$(a) b"}))
}
