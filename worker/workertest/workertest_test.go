package workertest_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
	"github.com/signal-spindle/spindle/worker/workertest"
)

type order struct {
	ID     int       `json:"id"`
	Placed time.Time `json:"placed"`
	Items  []struct {
		Count int `json:"count"`
	} `json:"items"`
}

var charge = store.Kind[order]{Name: "charge", Queue: "shop"}

// A shop counts what its handler does to the world.
type shop struct {
	*worker.Mux
	done []string
	// pay is what the bank answers.
	pay func(ctx context.Context) error
}

func newShop() *shop {
	s := &shop{Mux: worker.NewMux(), pay: func(context.Context) error { return nil }}
	worker.On(s.Mux, charge, func(ctx context.Context, spin *worker.Spin, o order) error {
		shelf, err := worker.Step(ctx, spin, "reserve", func(context.Context) (int, error) {
			s.done = append(s.done, "reserve")
			return o.ID * 10, nil
		})
		if err != nil {
			return err
		}
		receipt, err := worker.StepOnce(ctx, spin, "pay", func(ctx context.Context) (string, error) {
			s.done = append(s.done, "pay")
			return "paid", s.pay(ctx)
		})
		if err != nil {
			return err
		}
		return spin.SetOutput(fmt.Sprint(shelf, " ", receipt))
	})
	return s
}

var seven = charge.Request(order{ID: 7})

func TestAfterACrashOnlyAnUnfinishedPlainStepRunsAgain(t *testing.T) {
	for crash, want := range map[workertest.Crash][]string{
		workertest.CrashInStep("reserve"):    {"reserve", "reserve", "pay"},
		workertest.CrashAfterStep("reserve"): {"reserve", "pay"},
		workertest.CrashBeforeStep("pay"):    {"reserve", "pay"},
		workertest.CrashAfterStep("pay"):     {"reserve", "pay"},
		workertest.CrashBeforeCompletion():   {"reserve", "pay"},
	} {
		s := newShop()
		report := workertest.Run(t, s, seven, crash)
		require.ErrorIs(t, report.Err, workertest.ErrCrashed, crash)
		report = report.Again()
		assert.Equal(t, store.Completed, report.Phase, crash)
		assert.JSONEq(t, `"70 paid"`, string(report.Output), crash)
		assert.Equal(t, want, s.done, crash)
	}
}

func TestOnlyAnOperatorSettlesAOnceStep(t *testing.T) {
	for want, retry := range map[string]func(workertest.Report) workertest.Report{
		`[reserve pay] "70 "`:                 func(r workertest.Report) workertest.Report { return r.Retry("pay") },
		`[reserve pay pay] "70 paid"`:         func(r workertest.Report) workertest.Report { return r.Retry() },
		`[reserve pay reserve pay] "70 paid"`: workertest.Report.RetryFromStart,
	} {
		s := newShop()
		report := workertest.Run(t, s, seven, workertest.CrashInStep("pay"))
		require.True(t, report.RequiresManualReview)
		require.Equal(t, []string{"pay"}, report.StepsBegun)
		output := string(retry(report).Output)
		assert.Equal(t, want, fmt.Sprint(s.done, " ", output))
	}
}

func TestOnlyAnOrdinaryErrorSaysThatAOnceStepDidNotHappen(t *testing.T) {
	declined := errors.New("declined")
	for name, tc := range map[string]struct {
		pay     func() error
		phase   store.Phase
		attempt int
	}{
		"ordinary":           {func() error { return declined }, store.Pending, 1},
		"permanent":          {func() error { return worker.Permanent(declined) }, store.Failed, 1},
		"snooze":             {func() error { return worker.Snooze(time.Minute) }, store.Pending, 0},
		"uncertain":          {func() error { return worker.Uncertain(declined) }, store.Timeout, 1},
		"uncertain snooze":   {func() error { return worker.Uncertain(worker.Snooze(0)) }, store.Timeout, 1},
		"its own deadline":   {func() error { return fmt.Errorf("post: %w", context.DeadlineExceeded) }, store.Timeout, 1},
		"a read's deadline":  {func() error { return &net.OpError{Op: "read", Err: os.ErrDeadlineExceeded} }, store.Timeout, 1},
		"timeout and snooze": {func() error { return errors.Join(&net.DNSError{IsTimeout: true}, worker.Snooze(0)) }, store.Timeout, 1},
		"panic":              {func() error { panic("oh") }, store.Timeout, 1},
	} {
		s := newShop()
		s.pay = func(context.Context) error { return tc.pay() }
		report := workertest.Run(t, s, seven)
		assert.Equal(t, tc.phase, report.Phase, name)
		assert.Equal(t, tc.attempt, report.Attempt, name)
		assert.Equal(t, tc.phase == store.Timeout, report.RequiresManualReview, name)
	}
}

func TestARunLimitInsideAOnceStepLeavesItInDoubt(t *testing.T) {
	s, req := newShop(), seven
	req.MaxRun = 200 * time.Millisecond
	s.pay = func(ctx context.Context) error {
		<-ctx.Done()
		return errors.New("the connection was closed")
	}
	report := workertest.Run(t, s, req)
	assert.True(t, report.RequiresManualReview)
	assert.Contains(t, report.History[0].Error, "run limit of 200ms")
}

func TestAHandlerCannotHideAStepInDoubt(t *testing.T) {
	runs := 0
	report := workertest.Run(t, worker.HandlerFunc(func(ctx context.Context, spin *worker.Spin) error {
		for range 3 {
			_, _ = worker.StepOnce(ctx, spin, "pay", func(context.Context) (int, error) {
				if runs++; runs == 1 {
					return 0, errors.New("declined")
				}
				return 0, worker.Uncertain(errors.New("no answer"))
			})
		}
		return nil
	}), store.Request{})
	assert.Equal(t, 2, runs)
	assert.True(t, report.RequiresManualReview)
}

func TestAResultThatDoesNotFitServesOnlyItsOwnSpin(t *testing.T) {
	runs := 0
	report := workertest.Run(t, worker.HandlerFunc(func(ctx context.Context, spin *worker.Spin) error {
		text, err := worker.StepOnce(ctx, spin, "dump", func(context.Context) (string, error) {
			runs++
			return strings.Repeat("x", 2<<20), nil
		})
		return cmp.Or(err, fmt.Errorf("got %d", len(text)))
	}), store.Request{})
	require.EqualError(t, report.Err, "got 2097152")
	report = report.Again()
	assert.Equal(t, store.Failed, report.Phase)
	assert.ErrorContains(t, report.Err, "result was dropped")
	assert.Equal(t, 1, runs)
}

func TestAStepOverTheLimitDoesNotRun(t *testing.T) {
	var runs atomic.Int64
	report := workertest.Run(t, worker.HandlerFunc(func(ctx context.Context, spin *worker.Spin) error {
		var group errgroup.Group
		for i := range store.MaxSteps + 5 {
			group.Go(func() error {
				_, err := worker.StepOnce(ctx, spin, fmt.Sprint(i), func(context.Context) (int64, error) { return runs.Add(1), nil })
				return err
			})
		}
		return group.Wait()
	}), store.Request{})
	assert.EqualValues(t, store.MaxSteps, runs.Load())
	assert.Len(t, report.Steps, store.MaxSteps)
	assert.Equal(t, store.Failed, report.Phase)
	assert.ErrorContains(t, report.Err, "limit of 1000")
}

func TestAnImportGoesOnFromItsCheckpoint(t *testing.T) {
	var rows []int
	report := workertest.Run(t, worker.HandlerFunc(func(ctx context.Context, spin *worker.Spin) error {
		for next := 0; ; {
			if err := spin.LoadCheckpoint(&next); err != nil || next == 4 {
				return err
			}
			rows = append(rows, next)
			if err := cmp.Or(spin.SaveCheckpoint(ctx, next+1), spin.ReportProgress(int64(next+1), 4, "rows")); err != nil {
				return err
			}
		}
	}), store.Request{}, workertest.CrashAfterCheckpoint(2))
	assert.Equal(t, "2", string(report.Checkpoint))
	assert.Equal(t, store.Progress{Done: 4, Total: 4, Note: "rows"}, report.Again().Progress)
	assert.Equal(t, []int{0, 1, 2, 3}, rows)
}

func TestAnOutputThatCannotBeStoredIsMarked(t *testing.T) {
	for cause, output := range map[string]any{"256 KiB": strings.Repeat("x", 20<<20), "UTF-8": json.RawMessage("\"\xff\""), "NaN": math.NaN()} {
		report := workertest.Run(t, worker.HandlerFunc(func(_ context.Context, spin *worker.Spin) error { return spin.SetOutput(output) }), store.Request{})
		assert.Equal(t, store.Completed, report.Phase)
		assert.Contains(t, report.OutputDropped, cause)
	}
}

func TestAPayloadThatDoesNotFitFailsForGoodByName(t *testing.T) {
	for payload, want := range map[string]string{
		`{"id": "7"}`:                     "the field id is a JSON string",
		`{"items": [{"count": 1.5}]}`:     "the field items.count is a JSON number 1.5",
		`{"id": 1, "placed": "tomorrow"}`: "the field placed",
		`[1]`:                             "it is a JSON array",
		`null`:                            "it is null",
	} {
		s := newShop()
		report := workertest.Run(t, s, store.Request{Kind: charge.Name, Payload: []byte(payload)})
		assert.Equal(t, store.Failed, report.Phase, payload)
		assert.ErrorContains(t, report.Err, want)
		assert.Empty(t, s.done)
	}
	assert.NoError(t, workertest.Run(t, newShop(), store.Request{Kind: charge.Name, Payload: []byte(`{"id": 1, "newer": true}`)}).Err)
}

// A strictT ends its goroutine at Fatalf, as a test does, and keeps the message.
type strictT struct {
	testing.TB
	message string
}

func (t *strictT) Fatalf(format string, args ...any) {
	t.message = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestATestThatProvesNothingFails(t *testing.T) {
	for want, misuse := range map[string]func(testing.TB){
		`could crash [in the step "pya"]`: func(t testing.TB) { workertest.Run(t, newShop(), seven, workertest.CrashInStep("pya")) },
		"it is Completed":                 func(t testing.TB) { workertest.Run(t, newShop(), seven).Again() },
		"priority":                        func(t testing.TB) { workertest.Run(t, newShop(), store.Request{Priority: 101}) },
		"cannot run the command":          func(t testing.TB) { workertest.Run(t, worker.Command{Args: []string{"/no/such"}}, seven) },
	} {
		strict := &strictT{TB: t}
		var test sync.WaitGroup
		test.Go(func() { misuse(strict) })
		test.Wait()
		assert.Contains(t, strict.message, want)
	}
}

func TestASnoozeDoesNotHideWorkThatWasCutShort(t *testing.T) {
	for name, handle := range map[string]worker.HandlerFunc{
		"by a sibling": func(ctx context.Context, spin *worker.Spin) error {
			group, ctx := errgroup.WithContext(ctx)
			sending := make(chan struct{})
			group.Go(func() error {
				_, err := worker.Step(ctx, spin, "send", func(ctx context.Context) (int, error) {
					close(sending)
					<-ctx.Done()
					return 0, errors.New("the connection was closed")
				})
				return err
			})
			group.Go(func() error {
				<-sending
				return worker.Snooze(time.Second)
			})
			return group.Wait()
		},
		"by a timeout": func(context.Context, *worker.Spin) error {
			return errors.Join(context.DeadlineExceeded, worker.Snooze(time.Second))
		},
		"by the run limit": func(ctx context.Context, _ *worker.Spin) error {
			<-ctx.Done()
			return worker.Snooze(time.Second)
		},
	} {
		assert.True(t, workertest.Run(t, handle, store.Request{AtMostOnce: true, MaxRun: time.Second}).RequiresManualReview, name)
	}
}

func TestEverySpinSeesTheSameResult(t *testing.T) {
	type receipt struct {
		ID     int
		hidden int
	}
	var seen []receipt
	workertest.Run(t, worker.HandlerFunc(func(ctx context.Context, spin *worker.Spin) error {
		r, err := worker.Step(ctx, spin, "pay", func(context.Context) (receipt, error) { return receipt{1, 2}, nil })
		seen = append(seen, r)
		return err
	}), store.Request{}, workertest.CrashBeforeCompletion()).Again()
	assert.Equal(t, []receipt{{ID: 1}, {ID: 1}}, seen)
}

func TestACrashUndoesTheWorkThatWasToCommitWithTheCompletion(t *testing.T) {
	paid := 0
	report := workertest.Run(t, worker.HandlerFunc(func(ctx context.Context, spin *worker.Spin) error {
		return spin.CompleteWith(ctx, func(context.Context) error {
			paid++
			return spin.SetOutput(paid)
		})
	}), store.Request{}, workertest.CrashBeforeCompletion())
	require.ErrorIs(t, report.Err, workertest.ErrCrashed)
	report = report.Again()
	assert.Equal(t, store.Completed, report.Phase)
	assert.JSONEq(t, "1", string(report.Output))
}
