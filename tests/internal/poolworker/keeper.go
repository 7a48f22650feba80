package main

import (
	"context"
	"errors"
	"time"

	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/tests/internal/ledger"
	"github.com/signal-spindle/spindle/worker"
)

// A keeper reaches Spindle through one spin.
type keeper struct {
	spin *worker.Spin
	book ledger.Ledger
	// snooze is what the handler must return, if it was asked to snooze or to throttle.
	snooze error
}

// Step stores its result as text, as a command's step does, since either sort of worker may spin the signal next.
func (k *keeper) Step(ctx context.Context, step ledger.StepTask) (ledger.Mark, error) {
	run := worker.Step[string]
	if step.Once() {
		run = worker.StepOnce[string]
	}
	text, err := run(ctx, k.spin, step.Name(), func(ctx context.Context) (string, error) {
		result, err := k.book.Work(ctx, step)
		if errors.Is(err, ledger.ErrUnsure) {
			err = worker.Uncertain(err)
		}
		return result.Text(), err
	})
	if err != nil {
		return ledger.Mark{}, err
	}
	return ledger.ParseMark(text)
}

func (k *keeper) LoadCheckpoint() (last ledger.Mark, err error) {
	err = k.spin.LoadCheckpoint(&last)
	return last, err
}

func (k *keeper) SaveCheckpoint(ctx context.Context, checkpoint ledger.Mark) error {
	// Progress is written beside the checkpoints and the ending, and must upset neither.
	if err := k.spin.ReportProgress(int64(checkpoint.Act), 0, ""); err != nil {
		return err
	}
	return k.spin.SaveCheckpoint(ctx, checkpoint)
}

func (k *keeper) SetOutput(output ledger.Mark) error { return k.spin.SetOutput(output) }

func (k *keeper) Inputs(ctx context.Context) (inputs []ledger.Input, _ error) {
	for input, err := range k.spin.Inputs(ctx) {
		output, parseErr := ledger.ParseMark(string(input.Output))
		if err := errors.Join(err, parseErr); err != nil {
			return nil, err
		}
		inputs = append(inputs, ledger.Input{Signal: input.ID, Output: output})
	}
	return inputs, nil
}

func (k *keeper) FollowUp(ctx context.Context, sequels []ledger.Sequel) error {
	for _, s := range sequels {
		err := k.spin.FollowUp(ctx, store.Request{Queue: k.spin.Queue, Ref: s.Ref, After: s.After, Labels: s.Labels, Payload: s.Payload.JSON()})
		if err != nil {
			return err
		}
	}
	return nil
}

func (k *keeper) Throttle(delay time.Duration) error {
	k.snooze = worker.Throttle(delay)
	return nil
}

func (k *keeper) Snooze(delay time.Duration) error {
	k.snooze = worker.Snooze(delay)
	return nil
}
