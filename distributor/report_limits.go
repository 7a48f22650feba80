package distributor

import (
	"time"

	"github.com/signal-spindle/spindle/store"
)

// longestHeldBackStep is the most that one reading adds to the time held back.
// A longer gap between two readings was an outage, of which nothing is known.
const longestHeldBackStep = 5 * time.Minute

// limits publishes a reading of the queues' limits. A queue that is held back is taken to have been so since the reading before.
func (r *report) limits(queues []store.QueueLimits, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.leader {
		return
	}
	var limits, fill, throttled []sample
	heldBack := map[string]bool{}
	for _, q := range queues {
		label := r.metrics.Queue(q.Queue)
		for name, value := range valuesOf(q.Limits) {
			if value > 0 {
				limits = append(limits, sampleOf(value, label, name))
			}
		}
		if q.Concurrency > 0 {
			fill = append(fill, sampleOf(float64(q.Claims)/float64(q.Concurrency), label))
		}
		throttled = append(throttled, sampleOf(max(q.ThrottledUntil.Sub(now), 0).Seconds(), label))
		heldBack[label] = heldBack[label] || q.HeldBack
	}
	r.metrics.limits.replace(limits...)
	r.metrics.limitFill.replace(fill...)
	r.metrics.throttled.replace(throttled...)

	step := now.Sub(r.limitsReadAt)
	if step < 0 || step > longestHeldBackStep { // as is the step to a leader's first reading
		step = 0
	}
	r.limitsReadAt = now
	for label, held := range heldBack {
		counter := r.metrics.heldBack.WithLabelValues(label) // created at zero, so that rate() sees the first wait
		if held {
			counter.Add(step.Seconds())
		}
	}
}

// valuesOf gives each limit by its value of the limit label of [metrics.Limit].
func valuesOf(l store.Limits) map[string]float64 {
	return map[string]float64{
		"concurrency": float64(l.Concurrency), "rate": perSecond(l.Rate), "burst": float64(l.Burst),
		"group_concurrency": float64(l.GroupConcurrency), "group_rate": perSecond(l.GroupRate), "group_burst": float64(l.GroupBurst),
	}
}

func perSecond(p store.Pace) float64 {
	if p.Per <= 0 {
		return 0
	}
	return float64(p.Starts) / p.Per.Seconds()
}
