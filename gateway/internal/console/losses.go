package console

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store"
)

const (
	// lookBack is how long a reclaim stays on the overview.
	lookBack = time.Hour
	// lossSample bounds the signals that are read to explain the reclaims.
	lossSample = 200
)

// A loss is a claim that was taken back.
type loss struct {
	Signal  store.Signal
	Attempt store.Attempt
}

// losses explains the recent reclaims.
type losses struct {
	// Latest has those that need an operator first, and then the newest.
	Latest []loss
	// Stranded counts the signals that will not run again unaided. There may be More.
	Stranded int
	More     bool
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

func (c *Console) loadLosses(ctx context.Context) (losses, error) {
	l := losses{since: c.now().Add(-lookBack).Truncate(time.Second)}
	// Only a sample is looked at, because a search of all could read a week of timeouts.
	stopped, err := c.store.List(ctx, store.Filter{Phases: []store.Phase{store.Timeout, store.Blocked}}, "", lossSample)
	if err != nil {
		return losses{}, err
	}
	if len(stopped.Signals) > 0 {
		ids := seq.Map(stopped.Signals, func(s store.Signal) string { return s.ID })
		stranded, err := c.store.List(ctx, store.Filter{IDs: ids, StrandedSince: l.since}, "", lossSample)
		if err != nil {
			return losses{}, err
		}
		for _, s := range stranded.Signals {
			s.Payload = nil
			l.Latest = append(l.Latest, loss{s, lastAttempt(s)})
		}
	}
	l.Stranded, l.More = len(l.Latest), stopped.Next != ""

	// The counters are asked first: a search that finds nothing is the costliest.
	activity, err := c.store.Activity(ctx, "", time.Minute, int(lookBack/time.Minute))
	if err != nil || total(activity).Reclaimed == 0 {
		return l, err
	}
	reclaimed, err := c.store.List(ctx, store.Filter{Reclaimed: true}, "", lossSample)
	for _, s := range reclaimed.Signals {
		s.Payload = nil
		for _, a := range s.History {
			listed := slices.ContainsFunc(l.Latest[:l.Stranded], func(o loss) bool { return o.Signal.ID == s.ID && o.Attempt.Fence == a.Fence })
			if a.Outcome == store.OutcomeReclaimed && !a.At.Before(l.since) && !listed {
				l.Latest = append(l.Latest, loss{s, a})
			}
		}
	}
	newestFirst := func(a, b loss) int {
		return cmp.Or(b.Attempt.At.Compare(a.Attempt.At), cmp.Compare(b.Signal.ID, a.Signal.ID))
	}
	slices.SortFunc(l.Latest[:l.Stranded], newestFirst)
	slices.SortFunc(l.Latest[l.Stranded:], newestFirst)
	return l, err
}
