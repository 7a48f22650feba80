package worker_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/gateway"
	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
	"github.com/signal-spindle/spindle/worker/workertest"
)

// claimOverHTTP spins signals through a gateway of its own, as a worker in another language does.
func (w *world) claimOverHTTP(t *testing.T, spin func(*store.Signal) error) {
	g, err := gateway.New(w.open(store.Config{URI: testdb.URI(t)}), gateway.Config{})
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	w.background(func(ctx context.Context) error { return g.Serve(ctx, listener) })

	post := func(ctx context.Context, path, body string, answer any) {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+listener.Addr().String()+"/api/v1"+path, strings.NewReader(body))
		var resp *http.Response
		if err == nil {
			resp, err = http.DefaultClient.Do(req)
		}
		if err == nil {
			defer resp.Body.Close()
			assert.Equal(t, http.StatusOK, resp.StatusCode, path)
			err = json.NewDecoder(resp.Body).Decode(answer)
		}
		assert.True(t, err == nil || ctx.Err() != nil, "%s: %v", path, err)
	}
	w.background(func(ctx context.Context) error {
		for ctx.Err() == nil {
			var granted struct {
				Claims []struct {
					Token  string
					Signal store.Signal
				}
			}
			post(ctx, "/claims", `{"worker":"http","max":4,"wait":"30s"}`, &granted)
			for _, c := range granted.Claims {
				path, token := "/signals/"+c.Signal.ID, fmt.Sprintf(`"token":%q`, c.Token)
				post(ctx, path+"/ack", "{"+token+"}", &struct{}{})
				c.Signal.Attempt++ // the acknowledgement has spent it
				if err := spin(&c.Signal); err != nil {
					post(ctx, path+"/fail", fmt.Sprintf(`{%s,"error":%q}`, token, err), &struct{}{})
				} else {
					post(ctx, path+"/complete", "{"+token+"}", &struct{}{})
				}
			}
		}
		return nil
	})
}

func TestPoolsAndAnHTTPClaimerShareOneRateAndRetriesCount(t *testing.T) {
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
	var starts []time.Time
	run := func(n int) {
		results, err := w.store.SubmitBatch(t.Context(), slices.Repeat([]store.Request{{MaxAttempts: 5}}, n))
		require.NoError(t, err)
		for _, result := range results {
			assert.Equal(t, 2, w.await(result.ID, store.Completed).Attempt)
			starts = append(starts, receive(w, started), receive(w, started))
		}
	}
	w.claimOverHTTP(t, spin)
	run(burst)
	for range 3 {
		w.run(w.open(store.Config{URI: testdb.URI(t)}), worker.Config{Concurrency: 32}, func(_ context.Context, s *worker.Spin) error { return spin(&s.Signal) })
	}
	last := slices.MaxFunc(starts, time.Time.Compare)
	w.until("the lull is worth several bursts", func() bool { return time.Since(last).Seconds()*perSecond > 4*burst })
	run(signals)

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
