package console

import (
	"context"
	"slices"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// A signalRow is a signal in a table.
type signalRow struct {
	store.Signal
	// Wait says why it has not started, if that is more than its time or a want of workers.
	Wait string
}

func signalsIn(rows []signalRow) []store.Signal {
	return seq.Map(rows, func(row signalRow) store.Signal { return row.Signal })
}

// rowsOf finds out why each signal waits. It asks the store once for each queue and
// group, and not at all about a queue that has neither a limit nor a throttle.
func (c *Console) rowsOf(ctx context.Context, signals ...store.Signal) ([]signalRow, error) {
	type scope struct{ queue, group string }
	holds := map[scope]string{}
	rows := make([]signalRow, len(signals))
	for i, s := range signals {
		rows[i].Signal = s
		switch {
		case s.Phase == store.Waiting:
			rows[i].Wait = "Waiting for " + wire.Awaited(s)
		case s.Phase == store.Pending && !s.RunAt.After(c.now()):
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

// holdOn says which limit or throttle keeps a due signal back, if any does.
func (c *Console) holdOn(ctx context.Context, s store.Signal) (string, error) {
	limited, err := c.limited.get(ctx)
	if err != nil || !slices.ContainsFunc(limited, func(q store.QueueLimits) bool { return q.Queue == s.Queue }) {
		return "", err
	}
	reason, err := c.store.HeldBack(ctx, s)
	if reason == "" {
		return "", err
	}
	return "Held back: " + reason, err
}
