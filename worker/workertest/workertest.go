// Package workertest runs a handler in a test, with no database.
//
// The spin is a real pool's, and the rules for what becomes of the signal are the store's.
// Nothing waits: [Report.Again] spins at once, whatever the backoff or the snooze. There is
// only the one signal, so fingerprints, targets, blocks, limits and expiry play no part, and a
// [worker.Throttle] only snoozes: ask [worker.ThrottleDelay] about [Report.Err]. Follow-ups are
// reported and not run, and the ids that they name are not looked up. There is no transaction
// either: [worker.Spin.Complete] completes at once, and nothing can abort that.
package workertest

import (
	"context"
	"encoding/json"
	"errors"
	"testing"

	"github.com/oklog/ulid/v2"
	"github.com/rs/zerolog"

	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
)

// A Report is a signal after one spin.
type Report struct {
	// Signal has its Phase, Output, Steps, Checkpoint and the rest.
	store.Signal
	// Err is what the handler returned, or [ErrCrashed].
	Err error
	// FollowUps has the requests that were stored with the signal's completion.
	FollowUps []store.Request

	t         testing.TB
	handler   worker.Handler
	rehearsal *store.Rehearsal
}

// ErrCrashed is the Err of a spin that a [Crash] has ended.
var ErrCrashed = errors.New("the worker crashed")

// Run submits req, and gives it one spin. It fails the test if req would be refused.
func Run(t testing.TB, handler worker.Handler, req store.Request, crashes ...Crash) Report {
	t.Helper()
	return RunAfter(t, handler, req, nil, crashes...)
}

// RunAfter is [Run] for a signal whose dependencies have ended. Each of its spins reads these inputs.
func RunAfter(t testing.TB, handler worker.Handler, req store.Request, inputs []store.Input, crashes ...Crash) Report {
	t.Helper()
	rehearsal, err := store.NewRehearsal(req)
	if err != nil {
		t.Fatalf("workertest: the request is refused: %v", err)
	}
	rehearsal.SetInputs(inputs...)
	return Report{t: t, handler: handler, rehearsal: rehearsal}.Again(crashes...)
}

// Completed returns an input for each output, as of a dependency that completed with it. It fails
// the test if one cannot be written as JSON.
func Completed[T any](t testing.TB, outputs ...T) []store.Input {
	t.Helper()
	inputs := make([]store.Input, len(outputs))
	for i, output := range outputs {
		text, err := json.Marshal(output)
		if err != nil {
			t.Fatalf("workertest: output %d cannot be written as JSON: %v", i, err)
		}
		inputs[i] = store.Input{ID: ulid.Make().String(), Phase: store.Completed, Output: text}
	}
	return inputs
}

// Again gives the signal its next spin. It fails the test unless the signal is Pending,
// or if it is given crashes and the spin meets none of them.
func (r Report) Again(crashes ...Crash) Report {
	r.t.Helper()
	claim := r.rehearsal.Claim("workertest")
	if claim == nil {
		r.t.Fatalf("workertest: no worker would spin the signal again: it is %s, after: %v", r.rehearsal.Signal().Phase, r.Err)
	}
	ctx, kill := context.WithCancelCause(r.t.Context())
	defer kill(nil)
	w := &fragileWorker{Rehearsal: r.rehearsal, crashes: crashes, kill: kill}
	log := zerolog.New(zerolog.SyncWriter(r.t.Output()))

	r.Err = worker.Rehearse(ctx, w, claim, r.handler, log)
	r.Signal, r.FollowUps = r.rehearsal.Signal(), r.rehearsal.FollowUps()
	switch {
	case w.crashed.Load():
		r.Err = ErrCrashed
	case r.Phase == store.Processing:
		r.t.Fatalf("workertest: no pool would take the handler: %v", r.Err)
	case len(crashes) > 0:
		r.t.Fatalf("workertest: the spin ended before it could crash %v, with: %v", crashes, r.Err)
	}
	return r
}

// Retry is an operator's retry, and then the next spin. stepsDone names the steps in doubt that did happen.
func (r Report) Retry(stepsDone ...string) Report {
	r.t.Helper()
	return r.retried(r.rehearsal.Retry(false, stepsDone...))
}

// RetryFromStart is [Report.Retry], but forgets the steps and the checkpoint.
func (r Report) RetryFromStart() Report {
	r.t.Helper()
	return r.retried(r.rehearsal.Retry(true))
}

func (r Report) retried(refusal error) Report {
	r.t.Helper()
	if refusal != nil {
		r.t.Fatalf("workertest: the retry is refused: %v", refusal)
	}
	return r.Again()
}
