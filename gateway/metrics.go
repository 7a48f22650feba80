package gateway

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/signal-spindle/spindle/metrics"
)

type collectors struct {
	*metrics.Set
	submissions   *prometheus.CounterVec
	adapterLosses *prometheus.CounterVec
	storms        prometheus.Counter
	requests      *prometheus.HistogramVec
}

func newCollectors(registerer prometheus.Registerer) (*collectors, error) {
	set := metrics.NewSet(registerer)
	m := &collectors{
		Set:           set,
		submissions:   set.Counter(metrics.Submissions),
		adapterLosses: set.Counter(metrics.AdapterLosses),
		storms:        set.Counter(metrics.Storms).WithLabelValues(),
		requests:      set.Histogram(metrics.RequestTime),
	}
	for _, adapter := range adapters { // from zero, so that increase() sees the first
		for _, why := range losses {
			m.adapterLosses.WithLabelValues(adapter, string(why))
		}
	}
	return m, set.Err()
}
