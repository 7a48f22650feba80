package console

import (
	"errors"
	"slices"

	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// A wait says why a signal has not started. It is zero if the signal only waits for its turn.
type wait struct {
	Reason string
	// Note, and a link to Path that reads Label, follow the reason on the signal's own page.
	Note, Label, Path string
}

// A signalRow is a signal, and what a page says and offers about it.
type signalRow struct {
	store.Signal
	Wait  wait
	Verbs []verb
	// Sought is the text that was searched for, around which the payload is shown.
	Sought string
}

// Plainly reports whether the verb has a plain button. A retry with steps in doubt has buttons that say what became of them.
func (row signalRow) Plainly(v verb) bool { return !v.Reruns || len(undecidedSteps(row.Signal)) == 0 }

// Asks reports whether the verb's button leads to a question.
func (row signalRow) Asks(v verb) bool {
	return v.Grave || v.Reruns && row.AtMostOnce || v.Name == store.ActionCancel && row.HasDependents
}

// rowsOf finds out why each signal waits. It asks the store once for each queue and group.
func (v *visit) rowsOf(signals ...store.Signal) (rows []signalRow, err error) {
	type scope struct{ queue, group string }
	holds := map[scope]wait{}
	for _, s := range signals {
		row := signalRow{Signal: s}
		switch {
		case s.Phase == store.Waiting:
			row.Wait.Reason = "Waiting for " + wire.Awaited(s)
		case s.Phase == store.Blocked && !s.BlockedUntil.IsZero():
			row.Wait.Reason = "Blocked until " + dated(s.BlockedUntil)
		case s.Phase != store.Pending, wire.Snoozed(s, v.now()): // a snooze has its tag
		case s.RunAt.After(v.now()):
			row.Wait.Reason = "Not due for another " + text.Span(s.RunAt.Sub(v.now())) + ", until " + dated(s.RunAt)
		default:
			key := scope{s.Queue, s.Group}
			if _, asked := holds[key]; !asked {
				holds[key], err = v.holdOn(s)
				if err != nil {
					return nil, err
				}
			}
			row.Wait = holds[key]
		}
		row.Verbs, err = v.verbsFor(s)
		if err != nil {
			return nil, err
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// fullRowOf is rowsOf for a signal's own page, which can afford to ask about its target and its workers too.
func (v *visit) fullRowOf(s store.Signal) (signalRow, error) {
	rows, err := v.rowsOf(s)
	if err != nil {
		return signalRow{}, err
	}
	row := rows[0]
	if row.Wait.Reason != "" || s.Phase != store.Pending || s.RunAt.After(v.now()) {
		return row, nil
	}
	row.Wait, err = v.busyTarget(s)
	if err == nil && row.Wait.Reason == "" {
		row.Wait, err = v.lackOfWorkers(s)
	}
	return row, err
}

func (v *visit) busyTarget(s store.Signal) (wait, error) {
	if s.Target == "" {
		return wait{}, nil
	}
	busy, err := v.view.List(v.ctx, store.Filter{Queue: s.Queue, Target: s.Target, Phases: []store.Phase{store.Processing}}, "", 1)
	if err != nil || len(busy.Signals) == 0 {
		return wait{}, unlessInvalid(err)
	}
	return wait{Reason: "Its target is busy", Note: "A target has one spin at a time.", Label: "See the one that has it", Path: signalPath(busy.Signals[0].ID)}, nil
}

func (v *visit) lackOfWorkers(s store.Signal) (wait, error) {
	stats, err := v.readStats()
	if !slices.ContainsFunc(stats.Queues, func(q store.QueueStats) bool { return q.Name == s.Queue && q.Unserved }) {
		return wait{}, err
	}
	return wait{Reason: "No live worker serves its queue", Label: "See the workers", Path: "/workers"}, nil
}

// holdOn says which pause, limit or throttle keeps a due signal back, if any does.
func (v *visit) holdOn(s store.Signal) (wait, error) {
	// A queue is paused if resuming would change it. Stats would tell too, but counts every signal.
	resumed, err := v.view.Act(v.ctx, store.Decision{Action: store.ActionResume, Queues: []string{s.Queue}, DryRun: true})
	if err != nil {
		return wait{}, unlessInvalid(err)
	}
	if resumed.Changed > 0 {
		return wait{Reason: "Its queue is paused", Label: "See the queue", Path: "/#queue-" + s.Queue}, nil
	}
	limited, err := v.readLimits()
	if err != nil || !slices.ContainsFunc(limited, func(q store.QueueLimits) bool { return q.Queue == s.Queue }) {
		return wait{}, err
	}
	reason, err := v.view.HeldBack(v.ctx, s)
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
