package workertest

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
)

// A Crash is a moment at which the worker dies, and its claim is taken back. The handler's context
// ends, and so does the goroutine that is there, as by [runtime.Goexit]. Nothing later is stored, and no
// later step runs. But its other goroutines live on until they notice, as a dead worker's would not.
type Crash struct{ moment string }

func (c Crash) String() string { return c.moment }

// CrashBeforeStep is just before a once step is stored as begun.
func CrashBeforeStep(name string) Crash { return Crash{fmt.Sprintf("before the once step %q", name)} }

// CrashInStep is when a step has done its work, and its result is not stored yet.
func CrashInStep(name string) Crash { return Crash{fmt.Sprintf("in the step %q", name)} }

// CrashAfterStep is just after a step's result is stored.
func CrashAfterStep(name string) Crash { return Crash{fmt.Sprintf("after the step %q", name)} }

// CrashAfterCheckpoint is just after the spin's nth checkpoint is stored, counting from 1.
func CrashAfterCheckpoint(n int) Crash { return Crash{fmt.Sprint("after checkpoint ", n)} }

// CrashBeforeCompletion is when the handler has succeeded, and that is not stored yet.
func CrashBeforeCompletion() Crash { return Crash{"before the completion"} }

// A fragileWorker makes a spin's writes, until it meets one of its crashes.
type fragileWorker struct {
	*store.Rehearsal
	crashes []Crash
	kill    context.CancelCauseFunc

	checkpoints atomic.Int64
	crashed     atomic.Bool
}

// diesAt reports whether the worker has just died at this moment.
func (w *fragileWorker) diesAt(moment Crash, c *store.Claim) bool {
	if !slices.Contains(w.crashes, moment) {
		return false
	}
	if _, err := w.Reclaim(c); err != nil { // the claim had ended already
		return false
	}
	w.crashed.Store(true)
	w.kill(worker.ErrClaimLost)
	return true
}

// pass returns only if the worker lives through this moment.
func (w *fragileWorker) pass(moment Crash, c *store.Claim) {
	if w.diesAt(moment, c) {
		runtime.Goexit()
	}
}

func (w *fragileWorker) BeginStep(ctx context.Context, c *store.Claim, name string) error {
	w.pass(CrashBeforeStep(name), c)
	return w.Rehearsal.BeginStep(ctx, c, name)
}

func (w *fragileWorker) FinishStep(ctx context.Context, c *store.Claim, step store.Step) (store.Step, error) {
	w.pass(CrashInStep(step.Name), c)
	stored, err := w.Rehearsal.FinishStep(ctx, c, step)
	w.pass(CrashAfterStep(step.Name), c)
	return stored, err
}

func (w *fragileWorker) SaveCheckpoint(ctx context.Context, c *store.Claim, checkpoint json.RawMessage) error {
	err := w.Rehearsal.SaveCheckpoint(ctx, c, checkpoint)
	if err == nil {
		w.pass(CrashAfterCheckpoint(int(w.checkpoints.Add(1))), c)
	}
	return err
}

func (w *fragileWorker) Complete(ctx context.Context, c *store.Claim) error {
	if w.diesAt(CrashBeforeCompletion(), c) { // the goroutine may be the pool's own
		return store.ErrClaimLost
	}
	return w.Rehearsal.Complete(ctx, c)
}

// CompleteWith dies before work, since a crash at any time before the commit would undo that.
func (w *fragileWorker) CompleteWith(ctx context.Context, c *store.Claim, work func(context.Context) error) error {
	w.pass(CrashBeforeCompletion(), c)
	return w.Rehearsal.CompleteWith(ctx, c, work)
}
