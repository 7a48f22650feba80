package gateway

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/signal-spindle/spindle/metrics"
)

type collectors struct {
	*metrics.Set
	submissions *prometheus.CounterVec
	storms      prometheus.Counter
	requests    *prometheus.HistogramVec
}

func newCollectors(registerer prometheus.Registerer) (*collectors, error) {
	set := metrics.NewSet(registerer)
	m := &collectors{
		Set:         set,
		submissions: set.Counter(metrics.Submissions),
		storms:      set.Counter(metrics.Storms).WithLabelValues(),
		requests:    set.Histogram(metrics.RequestTime),
	}
	return m, set.Err()
}
