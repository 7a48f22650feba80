package worker

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPoolsShareCountersThatStartAtZero(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	for turn := range 2 {
		m, err := newCollectors(registry, []string{"q"})
		require.NoError(t, err)
		assert.EqualValues(t, turn, testutil.ToFloat64(m.claims("q")))
		m.claims("q").Inc()
	}
	assert.Equal(t, 7, testutil.CollectAndCount(registry, "spindle_spins_total"), "every outcome starts at zero")
}
