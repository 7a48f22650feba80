package store

import (
	"context"
	"time"

	"github.com/signal-spindle/spindle/store/internal/tally"
)

// A Rate counts the claims that ended over some time.
type Rate struct {
	// Ended counts those that ended in any way, reclaims included.
	Ended int64 `bson:"ended" json:"ended"`
	// Reclaimed counts those that were taken back.
	Reclaimed int64 `bson:"reclaimed" json:"reclaimed"`
}

// Ratio is the reclaim rate: 1 for a fleet that has just died, and 0 if nothing ended.
func (r Rate) Ratio() float64 {
	if r.Ended == 0 {
		return 0
	}
	return float64(r.Reclaimed) / float64(r.Ended)
}

// Rates covers the last [Config.RateWindow], to the second.
type Rates struct {
	// ByQueue has each queue on which claims ended.
	ByQueue map[string]Rate
	// ByWorker counts the claims that each worker lost.
	ByWorker map[string]int64
}

// Rates returns the reclaim rates. Unlike [Store.Stats], it costs the same
// however many signals are stored.
func (s *Store) Rates(ctx context.Context) (Rates, error) {
	sums, err := s.sumsOver(ctx, s.cfg.RateWindow)
	return ratesOf(sums), wrap("read reclaim rates", err)
}

func (s *Store) sumsOver(ctx context.Context, window time.Duration) ([]tally.Sum[tally.Source], error) {
	now, err := s.db.Now(ctx)
	if err != nil {
		return nil, err
	}
	return s.tally.BySource(ctx, now.Add(-window).Truncate(time.Second))
}

func ratesOf(sums []tally.Sum[tally.Source]) Rates {
	rates := Rates{ByQueue: map[string]Rate{}, ByWorker: map[string]int64{}}
	for _, sum := range sums {
		queue := rates.ByQueue[sum.Group.Queue]
		rates.ByQueue[sum.Group.Queue] = Rate{queue.Ended + sum.Ended, queue.Reclaimed + sum.Reclaimed}
		if sum.Reclaimed > 0 {
			rates.ByWorker[sum.Group.Worker] += sum.Reclaimed
		}
	}
	return rates
}

// An Interval is one step of [Store.Activity].
type Interval struct {
	// Start is when the step begins.
	Start time.Time
	Rate
}

// Activity returns the claims that ended in each of the last n steps, oldest
// first, for one queue or with "" for all. The last step is still under way. A
// step is a whole number of seconds, and n of them are at most 2 hours.
func (s *Store) Activity(ctx context.Context, queue string, step time.Duration, n int) ([]Interval, error) {
	return s.ActivityIn(ctx, Scope(nil).only(queue), step, n)
}

// ActivityIn is [Store.Activity] for the queues of a scope together.
func (s *Store) ActivityIn(ctx context.Context, scope Scope, step time.Duration, n int) ([]Interval, error) {
	if step < time.Second || step%time.Second != 0 || n < 1 || time.Duration(n) > tally.Retention/step {
		return nil, invalid("step", "must be whole seconds, and %d of them must come to at most %v", n, tally.Retention)
	}
	now, err := s.db.Now(ctx)
	if err != nil {
		return nil, wrap("read activity", err)
	}
	intervals := make([]Interval, n)
	for i := range intervals {
		intervals[i].Start = now.Truncate(step).Add(time.Duration(i+1-n) * step)
	}
	sums, err := s.tally.ByStep(ctx, intervals[0].Start, scope, step)
	for _, sum := range sums {
		if sum.Group < n {
			intervals[sum.Group].Rate = Rate{sum.Ended, sum.Reclaimed}
		}
	}
	return intervals, wrap("read activity", err)
}
