package worker

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/signal-spindle/spindle/metrics"
)

// The values of the outcome label of [metrics.Spins].
const (
	spinCompleted = "completed"
	spinRetried   = "retried"
	spinFailed    = "failed" // for good: the signal is Failed, Blocked or in review
	spinCancelled = "cancelled"
	spinSnoozed   = "snoozed"
	spinReleased  = "released"
	spinLost      = "lost"
)

type collectors struct {
	set                                           *metrics.Set
	claimsByQueue, spinsByOutcome, unknownByQueue *prometheus.CounterVec

	spinTime, waitTime             prometheus.Observer
	heartbeatsOK, heartbeatsFailed prometheus.Counter
	claimsLost                     prometheus.Counter
	suspended                      prometheus.Gauge
	free, busy, stuck              prometheus.Gauge
}

// newCollectors starts every counter at zero, so that rate() sees its first event.
func newCollectors(registerer prometheus.Registerer, queues []string) (*collectors, error) {
	set := metrics.NewSet(registerer)
	heartbeats, slots := set.Counter(metrics.Heartbeats), set.Gauge(metrics.Slots)
	m := &collectors{
		set:              set,
		claimsByQueue:    set.Counter(metrics.Claims),
		spinsByOutcome:   set.Counter(metrics.Spins),
		unknownByQueue:   set.Counter(metrics.UnknownKinds),
		spinTime:         set.Histogram(metrics.SpinTime).WithLabelValues(),
		waitTime:         set.Histogram(metrics.WaitTime).WithLabelValues(),
		heartbeatsOK:     heartbeats.WithLabelValues("ok"),
		heartbeatsFailed: heartbeats.WithLabelValues("error"),
		claimsLost:       set.Counter(metrics.ClaimsLost).WithLabelValues(),
		suspended:        set.Gauge(metrics.Suspended).WithLabelValues(),
		free:             slots.WithLabelValues("free"),
		busy:             slots.WithLabelValues("busy"),
		stuck:            slots.WithLabelValues("stuck"),
	}
	for _, queue := range queues {
		m.claims(queue)
		m.unknownKinds(queue)
		for _, outcome := range []string{spinCompleted, spinRetried, spinFailed, spinCancelled, spinSnoozed, spinReleased, spinLost} {
			m.spins(queue, outcome)
		}
	}
	return m, set.Err()
}

func (m *collectors) claims(queue string) prometheus.Counter {
	return m.claimsByQueue.WithLabelValues(m.set.Queue(queue))
}

func (m *collectors) unknownKinds(queue string) prometheus.Counter {
	return m.unknownByQueue.WithLabelValues(m.set.Queue(queue))
}

func (m *collectors) spins(queue, outcome string) prometheus.Counter {
	return m.spinsByOutcome.WithLabelValues(m.set.Queue(queue), outcome)
}

// moveSlot counts a slot under another state.
func moveSlot(from, to prometheus.Gauge) {
	from.Dec()
	to.Inc()
}
