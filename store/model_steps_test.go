package store_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/signal-spindle/spindle/store"
)

// resend submits a request whose key is known. Whatever else it says, the model does not change.
func (x *trial) resend(t *rapid.T, req store.Request, known modelKey) {
	if rapid.Bool().Draw(t, "reuses the key") {
		require.ErrorIs(t, second(x.r.Submit(x.ctx, req)), store.ErrKeyReused)
		return
	}
	req.Payload = []byte(known.payload)
	result, err := x.r.Submit(x.ctx, req)
	require.NoError(t, err)
	require.Equal(t, known.result, result)
}

var modelSteps = rapid.SampledFrom([]string{"a", "b"})

// note writes to the journal under some claim, which may have ended.
func (x *trial) note(t *rapid.T) {
	c, name := recent(t, x.claims), modelSteps.Draw(t, "step")
	s, what := c.of, rapid.SampledFrom([]string{"begin", "finish", "abandon", "checkpoint"}).Draw(t, "what")
	finished, checkpoint := slices.Contains(s.steps, name), fmt.Sprint(rapid.Int().Draw(t, "checkpoint"))
	var err error
	switch what {
	case "begin":
		if finished {
			t.Skip()
		}
		err = x.r.BeginStep(x.ctx, c.Claim, name)
	case "finish":
		_, err = x.r.FinishStep(x.ctx, c.Claim, store.Step{Name: name})
	case "abandon":
		err = x.r.AbandonStep(x.ctx, c.Claim, name)
	default:
		err = x.r.SaveCheckpoint(x.ctx, c.Claim, []byte(checkpoint))
	}
	_, refused := errors.AsType[*store.InvalidError](err)
	switch {
	case s.claim != c && what == "begin" && refused: // it remembers a step that a retry from the start has forgotten
		require.ErrorContains(t, err, "has finished")
		return
	case s.claim != c:
		require.ErrorIs(t, err, store.ErrClaimLost)
		return
	case !s.begun:
		require.ErrorIs(t, err, store.ErrNotAcknowledged)
		return
	case what == "checkpoint":
		s.checkpoint, s.spun = checkpoint, true
	default:
		s.stepsBegun = slices.DeleteFunc(s.stepsBegun, func(begun string) bool { return begun == name })
	}
	require.NoError(t, err)
	if what == "begin" {
		s.stepsBegun = append(s.stepsBegun, name)
	}
	if what == "finish" && !finished {
		s.steps, s.spun = append(s.steps, name), true
	}
}

// retrySteps retries from the start, or with a step recorded as done.
func (x *trial) retrySteps(t *rapid.T) {
	s := recent(t, x.claims).of
	d := store.Decision{Action: store.ActionRetry, Filter: store.Filter{IDs: []string{s.id}}, Rerun: true, FromStart: rapid.Bool().Draw(t, "from start")}
	if !d.FromStart {
		d.StepsDone = []string{modelSteps.Draw(t, "step")}
	}
	report, err := x.r.Act(x.ctx, d)
	require.NoError(t, err)
	if !d.FromStart && !slices.Contains(s.stepsBegun, d.StepsDone[0]) {
		require.ErrorIs(t, report.Refusal, store.ErrWrongPhase)
		return
	}
	x.retried(t, s, report.Refusal)
	switch {
	case report.Refusal != nil:
	case d.FromStart:
		s.steps, s.checkpoint = nil, ""
	default:
		s.steps = append(s.steps, d.StepsDone...)
	}
}

func (x *trial) read(t *rapid.T) {
	s := recent(t, x.signals)
	got, err := x.r.Get(x.ctx, s.id)
	require.NoError(t, err)
	s.requireNotes(t, got)
	x.requireInputs(t, s)
}

func (s *modelSignal) requireNotes(t *rapid.T, got store.Signal) {
	require.Equal(t, fmt.Sprintln(s.steps, s.checkpoint, s.output),
		fmt.Sprintln(stepNames(got), string(got.Checkpoint), string(got.Output)), "steps, checkpoint, output")
}

// work takes a signal far enough for its steps to matter, which single moves seldom do.
func (x *trial) work(t *rapid.T) {
	for _, move := range []func(*rapid.T){x.submit, x.claim, x.acknowledge, x.note, x.note, x.finish, x.retrySteps, x.read} {
		move(t)
	}
}

// A rehearsal shares the store's rules, but applies them by code of its own.
func TestARehearsalAgreesWithTheStore(t *testing.T) {
	t.Parallel()
	r, trials := open(t).patient(), 0
	type keeper interface {
		BeginStep(context.Context, *store.Claim, string) error
		FinishStep(context.Context, *store.Claim, store.Step) (store.Step, error)
		SaveCheckpoint(context.Context, *store.Claim, json.RawMessage) error
		Complete(context.Context, *store.Claim) error
		Fail(context.Context, *store.Claim, store.Failure) (store.Phase, error)
		Release(context.Context, *store.Claim, string) (store.Phase, error)
		Snooze(context.Context, *store.Claim, time.Duration) (store.Phase, error)
	}
	ctx := t.Context()
	writes := map[string]func(keeper, *store.Claim) error{
		"begin": func(k keeper, c *store.Claim) error { return k.BeginStep(ctx, c, "a") },
		"finish": func(k keeper, c *store.Claim) error {
			return second(k.FinishStep(ctx, c, store.Step{Name: "a", Result: []byte("1")}))
		},
		"checkpoint": func(k keeper, c *store.Claim) error { return k.SaveCheckpoint(ctx, c, fmt.Append(nil, c.Signal.Fence)) },
		"complete":   func(k keeper, c *store.Claim) error { return k.Complete(ctx, c) },
		"fail": func(k keeper, c *store.Claim) error {
			return second(k.Fail(ctx, c, store.Failure{Error: "no", RetryAfter: 1}))
		},
		"release": func(k keeper, c *store.Claim) error { return second(k.Release(ctx, c, "bye")) },
		"snooze":  func(k keeper, c *store.Claim) error { return second(k.Snooze(ctx, c, 0)) },
	}
	describe := func(s store.Signal) string {
		return fmt.Sprintln(s.Phase, s.Attempt, s.Fence, s.Snoozes, s.RequiresManualReview, s.StepsBegun, stepNames(s), string(s.Checkpoint), string(s.Output),
			pluck(s.History, func(a store.Attempt) string { return fmt.Sprint(a.Number, a.Outcome, a.Error) }))
	}
	rapid.Check(t, func(t *rapid.T) {
		trials++
		req := store.Request{Queue: fmt.Sprint(trials), MaxAttempts: 2, AtMostOnce: rapid.Bool().Draw(t, "atMostOnce")}
		rehearsal, err := store.NewRehearsal(req)
		require.NoError(t, err)
		id := r.submit(req).ID
		var stored, rehearsed *store.Claim
		for _, name := range rapid.SliceOfN(rapid.SampledFrom(slices.Sorted(maps.Keys(writes))), 5, 15).Draw(t, "writes") {
			switch phase := rehearsal.Signal().Phase; {
			case phase == store.Completed:
				return
			case phase.Terminal():
				require.NoError(t, rehearsal.Retry(false))
				r.retry(id)
			}
			if next := rehearsal.Claim("w"); next != nil {
				stored, rehearsed = r.ack(r.claim(store.ClaimRequest{Queue: req.Queue})[0]), next
				stored.SetOutput([]byte("7"))
				rehearsed.SetOutput([]byte("7"))
			}
			require.Equal(t, writes[name](r, stored) == nil, writes[name](rehearsal, rehearsed) == nil)
			require.Equal(t, describe(r.get(id)), describe(rehearsal.Signal()))
		}
	})
}
