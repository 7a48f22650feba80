package console

import (
	"cmp"
	"slices"
	"time"

	"github.com/signal-spindle/spindle/store"
)

const (
	// lookBack is how long a reclaim stays on the overview.
	lookBack       = time.Hour
	maxLossesShown = 6
)

// A loss is a claim that was taken back.
type loss struct {
	Signal  store.Signal
	Attempt store.Attempt
}

// losses explains the recent reclaims.
type losses struct {
	// Latest has the newest first.
	Latest []loss
	// Stranded counts the signals that will not run again unaided.
	Stranded store.Count
	since    time.Time
}

// lastAttempt is zero for a signal that has no history.
func lastAttempt(s store.Signal) store.Attempt {
	if len(s.History) == 0 {
		return store.Attempt{}
	}
	return s.History[len(s.History)-1]
}

// Since is the time from which a retry of the stranded signals selects them.
func (l losses) Since() string { return l.since.UTC().Format(time.RFC3339) }

func (v *visit) readLosses() (losses, error) {
	l := losses{since: v.now().Add(-lookBack).Truncate(time.Second)}
	reclaimed, err := v.view.LatestReclaimed(v.ctx, l.since, maxLossesShown)
	if err != nil || len(reclaimed) == 0 {
		return l, err
	}
	for _, s := range reclaimed {
		for _, a := range s.History {
			if a.Outcome == store.OutcomeReclaimed && !a.At.Before(l.since) {
				l.Latest = append(l.Latest, loss{s, a})
			}
		}
	}
	slices.SortFunc(l.Latest, func(a, b loss) int {
		return cmp.Or(b.Attempt.At.Compare(a.Attempt.At), cmp.Compare(b.Signal.ID, a.Signal.ID))
	})
	l.Latest = first(l.Latest, maxLossesShown)
	l.Stranded, err = v.view.Count(v.ctx, store.Filter{StrandedSince: l.since})
	return l, err
}
