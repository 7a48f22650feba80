package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"

	"github.com/signal-spindle/spindle/store"
)

// Step runs do, and stores its result as JSON under name. A later spin of the signal, or a later
// call with that name, gets the stored result without running do. If do fails, or the worker dies
// before the result is stored, the next spin runs it again: where that must not be, use [StepOnce].
//
// A signal has up to 1,000 steps, with names of up to 128 bytes and 1 MiB of results in all. A
// result that does not fit is still returned, but a later spin gets a [Permanent] error in its place.
// Otherwise even the first spin gets the result as it comes back from JSON, so all spins see the same.
//
// Steps with different names may run at once, or inside one another. A transaction may be inside
// a step, but a step is refused inside a transaction, whose abort would not undo it.
func Step[T any](ctx context.Context, spin *Spin, name string, do func(context.Context) (T, error)) (T, error) {
	return runStep(ctx, spin, name, false, do)
}

// StepOnce is [Step] for work that must not begin twice. It first stores that the step has begun.
//
// An ordinary error from do says that the work did not happen, and lets the step run again. So
// wrap any other in [Uncertain]. The step is in doubt after that, a panic, the worker's death, any
// error once ctx has ended, or one that wraps a timeout or [context.Canceled]. The signal then goes to
// review however the spin ends. If an operator finds that the step happened, it returns the zero T.
func StepOnce[T any](ctx context.Context, spin *Spin, name string, do func(context.Context) (T, error)) (T, error) {
	return runStep(ctx, spin, name, true, do)
}

// inStepKey marks the context of a step's work.
type inStepKey struct{}

func runStep[T any](ctx context.Context, spin *Spin, name string, once bool, do func(context.Context) (T, error)) (value T, err error) {
	if inTransaction(ctx) {
		return value, fmt.Errorf("step %q: %w", name, errInTransaction)
	}
	ran := false
	work := func() (store.Step, error) {
		ran = true
		value, err = do(context.WithValue(ctx, inStepKey{}, true))
		if err != nil {
			return store.Step{}, err
		}
		result, err := encode(value)
		if err != nil {
			return store.Step{Name: name, ResultDropped: "it cannot be written as JSON: " + err.Error()}, nil
		}
		return store.Step{Name: name, Result: result}, nil
	}
	var step store.Step
	if spin.active != nil {
		step, err = spin.active.runStep(ctx, spin, name, once, work)
	} else if i := slices.IndexFunc(spin.Steps, func(s store.Step) bool { return s.Name == name }); i >= 0 {
		step = spin.Steps[i]
	} else {
		step, err = work()
	}
	switch {
	case err != nil:
	case ran && step.ResultDropped != "":
		spin.Logger().Warn().Str("step", name).Str("cause", step.ResultDropped).Msg("dropped a step's result, so a later spin cannot go on from it")
	case step.ResultDropped != "":
		err = Permanent(errors.New("it has finished, but its result was dropped: " + step.ResultDropped))
	default:
		var stored T
		err = Permanent(json.Unmarshal(step.Result, &stored))
		value = stored
	}
	if err != nil {
		return value, fmt.Errorf("step %q: %w", name, err)
	}
	return value, nil
}

// runStep returns the step as it is stored, and calls work unless that has finished before.
func (a *activeClaim) runStep(ctx context.Context, spin *Spin, name string, once bool, work func() (store.Step, error)) (store.Step, error) {
	step, finished, err := a.steps.enter(name, spin.Steps)
	if finished || err != nil {
		return step, err
	}
	keeper, marked := a.pool.keeper, false
	err = a.mustStop(ctx)
	if once && err == nil {
		marked = true
		err = a.persist(ctx, func(ctx context.Context) error { return keeper.BeginStep(ctx, a.claim, name) })
		err = cmp.Or(err, a.mustStop(ctx))
	}
	if err == nil {
		step, err = work() // after a panic the step stays open, and a once step begun
		switch doubt := err != nil && a.leavesDoubt(ctx, err); {
		case doubt && once:
			return step, Uncertain(err)
		case doubt:
			a.steps.noteCutShort(name)
		}
	}

	switch result := step; {
	case err == nil:
		err = a.endStep(ctx, name, func(ctx context.Context) (*store.Step, error) {
			stored, err := keeper.FinishStep(ctx, a.claim, result)
			if errors.Is(err, ErrClaimLost) && a.completing.Load() && keeper.Complete(ctx, a.claim) == nil {
				return &result, nil // the step's own transaction has completed the signal
			}
			return &stored, err
		})
		if err != nil {
			return step, Uncertain(err) // an ordinary error would say that the step did not happen
		}
		step, _, err = a.steps.enter(name, nil)
	case marked:
		// If this fails the step stays open, and its own error is still the one to give.
		_ = a.endStep(ctx, name, func(ctx context.Context) (*store.Step, error) { return nil, keeper.AbandonStep(ctx, a.claim, name) })
	default:
		a.steps.leave(name, nil)
	}
	return step, err
}

// endStep closes a step by a write that returns its result, if it has one. If the spin
// must stop first, the write is owed: without it, a known outcome would end in a review.
func (a *activeClaim) endStep(ctx context.Context, name string, write func(context.Context) (*store.Step, error)) error {
	var result *store.Step
	err := a.persist(context.WithoutCancel(ctx), func(ctx context.Context) (err error) {
		result, err = write(ctx)
		return err
	})
	switch {
	case err == nil:
		a.steps.leave(name, result)
	case unanswered(err):
		a.steps.owe(func(ctx context.Context) error {
			_, err := write(ctx)
			return err
		})
	}
	return err
}

// mustStop returns an error if no more work may begin.
func (a *activeClaim) mustStop(ctx context.Context) error {
	a.expired()
	return cmp.Or(context.Cause(a.ctx), context.Cause(ctx))
}

// leavesDoubt reports whether a step that failed with err may have happened all the same.
func (a *activeClaim) leavesDoubt(ctx context.Context, err error) bool {
	return IsUncertain(err) || !IsNotStarted(err) && (a.mustStop(ctx) != nil || wasCutShort(err))
}

func wasCutShort(err error) bool { return errors.Is(err, context.Canceled) || isTimeout(err) }

// isTimeout reports whether err comes of a deadline, be it a context's or a connection's.
func isTimeout(err error) bool {
	timed, ok := errors.AsType[net.Error](err)
	return ok && timed.Timeout() || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded)
}
