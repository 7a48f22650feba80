package console

import (
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store"
)

// A limitsRow is a queue that has limits, or is throttled.
type limitsRow struct {
	store.QueueLimits
	// Stats is zero if the queue has had no signals lately.
	Stats store.QueueStats
}

// Pending counts the signals that have yet to start, due or not.
func (row limitsRow) Pending() int64 { return row.Stats.Phases[store.Pending] }

func (v *visit) limits() error {
	limited, err := v.readLimits()
	if err != nil {
		return err
	}
	stats, err := v.readStats()
	if err != nil {
		return err
	}
	byName := map[string]store.QueueStats{}
	for _, q := range stats.Queues {
		byName[q.Name] = q
	}
	rows := seq.Map(limited, func(q store.QueueLimits) limitsRow { return limitsRow{q, byName[q.Queue]} })
	show(v, frame{template: "limits", Title: "Limits", Tab: "limits", Live: true}, rows)
	return nil
}
