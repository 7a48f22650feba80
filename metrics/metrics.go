// Package metrics declares every Prometheus metric that Spindle publishes.
//
// To get them, give a Registerer to the Config of a store, pool, distributor or
// gateway. Import this package only to name a metric in code, or to read one in
// a test: a [Set] on the same registerer returns the collectors that they use.
package metrics

import (
	"errors"
	"fmt"
	"sync"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"
)

// A Set makes one component's collectors. Sets that share a registerer share
// their collectors. It is safe for concurrent use.
type Set struct {
	registerer prometheus.Registerer

	mu     sync.Mutex
	err    error
	queues map[string]bool
}

// NewSet returns a set that registers with registerer, or nowhere if that is nil.
func NewSet(registerer prometheus.Registerer) *Set {
	return &Set{registerer: registerer, queues: map[string]bool{}}
}

// Err reports the collectors that could not be registered. They work all the
// same, but no scrape shows them.
func (s *Set) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// Counter returns the collector with this name.
func (s *Set) Counter(name Counter) *prometheus.CounterVec {
	f := counters[name]
	return register(s, string(name), f, prometheus.NewCounterVec(prometheus.CounterOpts{Name: string(name), Help: f.help}, f.labels))
}

// Gauge returns the collector with this name.
func (s *Set) Gauge(name Gauge) *prometheus.GaugeVec {
	f := gauges[name]
	return register(s, string(name), f, prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: string(name), Help: f.help}, f.labels))
}

// buckets runs from a millisecond to an hour, with an edge at the default
// heartbeat and the default reclaim window.
var buckets = []float64{.001, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 180, 600, 1800, 3600}

// Histogram returns the collector with this name.
func (s *Set) Histogram(name Histogram) *prometheus.HistogramVec {
	f := histograms[name]
	opts := prometheus.HistogramOpts{Name: string(name), Help: f.help, Buckets: buckets}
	return register(s, string(name), f, prometheus.NewHistogramVec(opts, f.labels))
}

// register returns the collector that the registerer already has by this name, or else the new one.
func register[C prometheus.Collector](s *Set, name string, f family, collector C) C {
	var err error
	switch {
	case f.help == "":
		err = fmt.Errorf("%q is not one of Spindle's metrics", name)
	case s.registerer != nil:
		err = s.registerer.Register(collector)
	}
	if twin, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if existing, ok := twin.ExistingCollector.(C); ok {
			return existing
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = errors.Join(s.err, err)
	return collector
}

const (
	maxQueueLabels = 200
	// otherQueues is not a valid queue name, so no real queue can be taken for it.
	otherQueues = "(other)"
)

// Queue returns the value of the queue label for a queue: its name, or "(other)"
// after the first 200. Anyone who can submit can invent queues without end.
func (s *Set) Queue(name string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.queues[name] {
		if len(s.queues) == maxQueueLabels || !utf8.ValidString(name) {
			return otherQueues
		}
		s.queues[name] = true
	}
	return name
}
