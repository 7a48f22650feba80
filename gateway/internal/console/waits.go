package console

import (
	"context"
	"errors"
	"slices"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// A wait says why a signal has not started. It is zero if the signal only wants a worker.
type wait struct {
	Reason string
	// Note, and a link to Path that reads Label, follow the reason on the signal's own page.
	Note, Label, Path string
}

// A signalRow is a signal in a table.
type signalRow struct {
	store.Signal
	Wait wait
}

func signalsIn(rows []signalRow) []store.Signal {
	return seq.Map(rows, func(row signalRow) store.Signal { return row.Signal })
}

// rowsOf finds out why each signal waits. It asks the store once for each queue and group.
func (c *Console) rowsOf(ctx context.Context, signals ...store.Signal) ([]signalRow, error) {
	type scope struct{ queue, group string }
	holds := map[scope]wait{}
	rows := make([]signalRow, len(signals))
	for i, s := range signals {
		rows[i].Signal = s
		switch {
		case s.Phase == store.Waiting:
			rows[i].Wait.Reason = "Waiting for " + wire.Awaited(s)
		case s.Phase != store.Pending, wire.Snoozed(s, c.now()): // a snooze has its tag
		case s.RunAt.After(c.now()):
			rows[i].Wait.Reason = "Not due for another " + text.Span(s.RunAt.Sub(c.now()))
		default:
			key := scope{s.Queue, s.Group}
			if _, asked := holds[key]; !asked {
				hold, err := c.holdOn(ctx, s)
				if err != nil {
					return nil, err
				}
				holds[key] = hold
			}
			rows[i].Wait = holds[key]
		}
	}
	return rows, nil
}

// waitOf is rowsOf for a signal's own page, which can afford to ask about its target too.
func (c *Console) waitOf(ctx context.Context, s store.Signal) (wait, error) {
	rows, err := c.rowsOf(ctx, s)
	if err != nil {
		return wait{}, err
	}
	if rows[0].Wait.Reason != "" || s.Phase != store.Pending || s.Target == "" || s.RunAt.After(c.now()) {
		return rows[0].Wait, nil
	}
	busy, err := c.store.List(ctx, store.Filter{Queue: s.Queue, Target: s.Target, Phases: []store.Phase{store.Processing}}, "", 1)
	if err != nil || len(busy.Signals) == 0 {
		return wait{}, unlessInvalid(err)
	}
	return wait{Reason: "Its target is busy", Note: "A target has one spin at a time.", Label: "See the one that has it", Path: signalPath(busy.Signals[0].ID)}, nil
}

// holdOn says which pause, limit or throttle keeps a due signal back, if any does.
func (c *Console) holdOn(ctx context.Context, s store.Signal) (wait, error) {
	// A queue is paused if resuming would change it. Stats would tell too, but counts every signal.
	resumed, err := c.store.Act(ctx, store.Decision{Action: store.ActionResume, Queues: []string{s.Queue}, DryRun: true})
	if err != nil {
		return wait{}, unlessInvalid(err)
	}
	if resumed.Changed > 0 {
		return wait{Reason: "Its queue is paused", Label: "See the queue", Path: "/#queue-" + s.Queue}, nil
	}
	limited, err := c.limited.get(ctx)
	if err != nil || !slices.ContainsFunc(limited, func(q store.QueueLimits) bool { return q.Queue == s.Queue }) {
		return wait{}, err
	}
	reason, err := c.store.HeldBack(ctx, s)
	if reason == "" {
		return wait{}, err
	}
	return wait{Reason: "Held back: " + reason, Note: "Waiting costs it no attempt.", Label: "See the limits", Path: "/limits#limits-" + s.Queue}, nil
}

// unlessInvalid drops the refusal of a name that came from a stored signal, so that a damaged one can still be shown.
func unlessInvalid(err error) error {
	if _, refused := errors.AsType[*store.InvalidError](err); refused {
		return nil
	}
	return err
}
