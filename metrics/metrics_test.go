package metrics

import (
	"fmt"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSetsShareARegistry(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	for turn := range 2 {
		set := NewSet(registry)
		for name, f := range counters {
			counter := set.Counter(name).WithLabelValues(f.labels...)
			assert.EqualValues(t, turn, testutil.ToFloat64(counter))
			counter.Inc()
		}
		for name, f := range gauges {
			set.Gauge(name).WithLabelValues(f.labels...)
		}
		for name, f := range histograms {
			set.Histogram(name).WithLabelValues(f.labels...)
		}
		require.NoError(t, set.Err())
	}
	problems, err := testutil.GatherAndLint(registry)
	require.NoError(t, err)
	assert.Empty(t, problems)
}

func TestARegistererIsOptionalButAClashIsAnError(t *testing.T) {
	set := NewSet(nil)
	set.Counter(LockAttempts)
	require.NoError(t, set.Err())
	set.Counter("spindle_typo_total")
	assert.ErrorContains(t, set.Err(), "spindle_typo_total")

	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.NewGauge(prometheus.GaugeOpts{Name: "spindle_lock_attempts_total"}))
	set = NewSet(registry)
	set.Counter(LockAttempts)
	assert.ErrorContains(t, set.Err(), "spindle_lock_attempts_total")
}

func TestQueueLabelsAreBounded(t *testing.T) {
	set := NewSet(nil)
	assert.Equal(t, "(other)", set.Queue("\xff"))
	for i := range 200 {
		assert.Equal(t, fmt.Sprint(i), set.Queue(fmt.Sprint(i)))
	}
	assert.Equal(t, "(other)", set.Queue("one more"))
	assert.Equal(t, "7", set.Queue("7"))
}
