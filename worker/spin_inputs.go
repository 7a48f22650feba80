package worker

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/store"
)

// Inputs yields how each of the signal's dependencies ended, with its output, in the order of
// [store.Request.After]. It reads a page at a time, and waits out trouble with the database
// until ctx or the spin ends. An error is the last thing that it yields.
func (s *Spin) Inputs(ctx context.Context) iter.Seq2[store.Input, error] {
	return func(yield func(store.Input, error) bool) {
		if s.active == nil {
			return
		}
		a, yielded := s.active, 0
		// read skips what an earlier try has yielded.
		read := func() error {
			seen := 0
			for input, err := range a.pool.keeper.Inputs(ctx, a.id) {
				if err != nil {
					return err
				}
				if seen++; seen <= yielded {
					continue
				}
				if yielded++; !yield(input, nil) {
					break
				}
			}
			return nil
		}
		for failures := 1; ; failures++ {
			err := read()
			if err == nil {
				return
			}
			if !store.Retryable(err) || a.ctx.Err() != nil || !pace.Sleep(ctx, a.pool.cfg.retryWait(failures)) {
				yield(store.Input{}, err)
				return
			}
		}
	}
}

// InputsOf returns the outputs of all the signal's dependencies, in the order of [store.Request.After].
// One that did not complete with an output that fits T is a [Permanent] error: where some may not,
// or all would not fit in memory, range over [Spin.Inputs].
func InputsOf[T any](ctx context.Context, spin *Spin) ([]T, error) {
	var outputs []T
	for input, err := range spin.Inputs(ctx) {
		if err != nil {
			return nil, err
		}
		output, err := outputOf[T](input)
		if err != nil {
			return nil, Permanent(fmt.Errorf("read the output of %s: %w", nameInput(len(outputs), input), err))
		}
		outputs = append(outputs, output)
	}
	return outputs, nil
}

func outputOf[T any](input store.Input) (none T, err error) {
	switch {
	case input.Phase != store.Completed && input.Error != "":
		return none, fmt.Errorf("it is %s, after: %s", input.Phase, input.Error)
	case input.Phase != store.Completed:
		return none, fmt.Errorf("it is %s", input.Phase)
	case input.OutputDropped != "":
		return none, errors.New("it was dropped: " + input.OutputDropped)
	case input.Output == nil:
		return none, errors.New("it has none")
	}
	return decodePayload[T](input.Output)
}

// nameInput names the input with this index, as `dependency 2 ("invoice", signal 01K…)`.
func nameInput(i int, input store.Input) string {
	if input.Ref != "" {
		return fmt.Sprintf("dependency %d (%q, signal %s)", i+1, input.Ref, input.ID)
	}
	return fmt.Sprintf("dependency %d (signal %s)", i+1, input.ID)
}
