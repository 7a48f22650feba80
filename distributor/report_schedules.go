package distributor

import (
	"cmp"

	"github.com/signal-spindle/spindle/store"
)

// The values of the result label of [metrics.ScheduleTicks].
const (
	tickFired      = "fired"
	tickMissed     = "missed"
	tickOverlapped = "overlapped"
	tickRefused    = "refused"
)

// unknownQueue stands for the queue of a damaged schedule. It is not a valid name.
const unknownQueue = "(unknown)"

// loggedSchedules is how many schedules one round names in the log. After an outage, thousands may have missed ticks.
const loggedSchedules = 10

// firing counts what one round of firing did, even if its leader has since been deposed.
func (r *report) firing(round store.Firing) {
	troubled := 0
	for _, s := range round.Schedules {
		queue := r.metrics.Queue(cmp.Or(s.Queue, unknownQueue))
		var refused int64
		if s.Refusal != nil {
			refused = 1
		}
		// Adding zero creates a counter, so that rate() sees the first miss.
		for result, n := range map[string]int64{tickFired: s.Fired, tickMissed: s.Missed, tickOverlapped: s.Overlapped, tickRefused: refused} {
			r.metrics.ticks.WithLabelValues(queue, result).Add(float64(n))
		}
		if s.Fired > 0 {
			r.metrics.lateness.WithLabelValues().Observe(max(s.Late, 0).Seconds())
		}
		if s.Refusal == nil && s.Missed == 0 {
			continue
		}
		troubled++
		if troubled <= loggedSchedules {
			r.logTrouble(s)
		}
	}
	if troubled > loggedSchedules {
		r.log.Warn().Int("schedules", troubled-loggedSchedules).Msg("more schedules missed ticks or could not be fired")
	}
}

func (r *report) logTrouble(s store.ScheduleFiring) {
	if s.Refusal != nil {
		r.log.Error().Str("schedule", s.Name).Str("queue", s.Queue).Err(s.Refusal).Msg("cannot fire a schedule; it will be tried again")
	} else {
		r.log.Warn().Str("schedule", s.Name).Str("queue", s.Queue).Int64("ticks", s.Missed).Msg("a schedule missed ticks")
	}
}

func (r *report) overdue(queues []store.OverdueStats) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.leader {
		return
	}
	samples := r.zeroes()
	for _, q := range queues {
		samples = append(samples, sampleOf(q.Overdue.Seconds(), r.metrics.Queue(cmp.Or(q.Queue, unknownQueue))))
	}
	r.metrics.overdue.replace(samples...)
}
