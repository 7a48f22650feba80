package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/signal-spindle/spindle/store"
)

// Step runs do, and stores its result as JSON under name. A later spin of the signal, or a later
// call with that name, gets the stored result without running do. If do fails, or the worker dies
// before the result is stored, the next spin runs it again: where that must not be, use [StepOnce].
//
// A signal has up to 1,000 steps, with names of up to 128 bytes and 1 MiB of results in all. A
// result that does not fit is still returned, but a later spin gets a [Permanent] error in its place.
// Steps with different names may run at once, or inside one another.
func Step[T any](ctx context.Context, spin *Spin, name string, do func(context.Context) (T, error)) (T, error) {
	return runStep(ctx, spin, name, false, do)
}

// StepOnce is [Step] for work that must not begin twice. It first stores that the step has begun.
//
// An ordinary error from do says that the work did not happen, and lets the step run again. So
// wrap any other in [Uncertain]. That, a panic, an error after ctx or one of its own has ended, or
// the worker's death leaves the step in doubt. The signal then goes to review however the spin
// ends, and an operator says whether the step happened. If it did, it returns the zero T.
func StepOnce[T any](ctx context.Context, spin *Spin, name string, do func(context.Context) (T, error)) (T, error) {
	return runStep(ctx, spin, name, true, do)
}

func runStep[T any](ctx context.Context, spin *Spin, name string, once bool, do func(context.Context) (T, error)) (value T, err error) {
	ran := false
	work := func() (store.Step, error) {
		ran = true
		value, err = do(ctx)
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
	case !ran:
		err = Permanent(json.Unmarshal(step.Result, &value))
	}
	if err != nil {
		return value, fmt.Errorf("step %q: %w", name, err)
	}
	return value, nil
}

// steps is what a spin knows of its signal's steps.
type steps struct {
	mu sync.Mutex
	// finished is nil until the spin meets a step.
	finished map[string]store.Step
	// open has the steps that are running, that are in doubt, or whose last write is owed.
	open map[string]bool
	// owed has the writes that an outage held up until the handler had to stop. They come before the spin's ending.
	owed []func(context.Context) error
}

// enter returns a step that has finished. Otherwise it opens the step, or says why that cannot run.
func (s *steps) enter(name string, earlier []store.Step) (_ store.Step, finished bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.finished == nil {
		s.finished, s.open = map[string]store.Step{}, map[string]bool{}
		for _, step := range earlier {
			s.finished[step.Name] = step
		}
	}
	if step, finished := s.finished[name]; finished {
		return step, true, nil
	}
	if s.open[name] {
		return store.Step{}, false, Uncertain(errors.New("it has begun in this spin, and is not known to have ended"))
	}
	if err := store.CheckStep(name, len(s.finished)+len(s.open)); err != nil {
		return store.Step{}, false, Permanent(err)
	}
	s.open[name] = true
	return store.Step{}, false, nil
}

// leave closes a step, which has finished unless result is nil.
func (s *steps) leave(name string, result *store.Step) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, name)
	if result != nil {
		s.finished[name] = *result
	}
}

func (s *steps) owe(write func(context.Context) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.owed = append(s.owed, write)
}

// settle makes the writes that are owed. It keeps one for which the database does not answer, and returns that error.
func (s *steps) settle(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; len(s.owed) > 0; s.owed = s.owed[1:] {
		if err := s.owed[0](ctx); store.Retryable(err) {
			return err
		}
	}
	return nil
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
		if once && err != nil && a.leavesDoubt(ctx, err) {
			return step, Uncertain(err)
		}
	}

	switch result := step; {
	case err == nil:
		err = a.endStep(ctx, name, func(ctx context.Context) (*store.Step, error) {
			stored, err := keeper.FinishStep(ctx, a.claim, result)
			return &stored, err
		})
		if err == nil {
			step, _, err = a.steps.enter(name, nil)
		}
	case marked:
		// If this fails the step stays open, and its own error is still the one to give.
		_ = a.endStep(ctx, name, func(ctx context.Context) (*store.Step, error) { return nil, keeper.AbandonStep(ctx, a.claim, name) })
	default:
		a.steps.leave(name, nil)
	}
	return step, err
}

// endStep closes a step by a write that returns its result, if it has one. If the handler
// must stop first, the write is owed: without it, a known outcome would end in a review.
func (a *activeClaim) endStep(ctx context.Context, name string, write func(context.Context) (*store.Step, error)) error {
	var result *store.Step
	err := a.persist(ctx, func(ctx context.Context) (err error) {
		result, err = write(ctx)
		return err
	})
	switch {
	case err == nil:
		a.steps.leave(name, result)
	case store.Retryable(err):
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

// leavesDoubt reports whether a once step that failed with err may have happened all the same.
func (a *activeClaim) leavesDoubt(ctx context.Context, err error) bool {
	_, snoozed := SnoozeDelay(err)
	switch {
	case IsUncertain(err):
		return true
	case snoozed, IsNotStarted(err):
		return false
	}
	return a.mustStop(ctx) != nil || errors.Is(err, context.Canceled) || isTimeout(err)
}

// isTimeout reports whether err comes of a deadline, be it a context's or a connection's.
func isTimeout(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded)
}
