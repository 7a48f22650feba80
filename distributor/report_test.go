package distributor

import (
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
)

// A sweep runs beside the elections, so it can end after its leader was deposed.
func TestADeposedLeaderCountsItsReclaimsButPublishesNoGauge(t *testing.T) {
	registry := prometheus.NewRegistry()
	d, err := New(new(store.Store), Config{Registerer: registry})
	require.NoError(t, err)
	d.report.lead()
	d.report.resign()

	d.report.sweep([]store.Reclaim{{Queue: "q", Worker: "w", Phase: store.Pending}}, true)
	d.report.rates(store.Rates{ByQueue: map[string]store.Rate{"q": {Ended: 1, Reclaimed: 1}}, ByWorker: map[string]int64{"w": 1}})
	d.report.stalled(time.Minute)
	d.report.census([]store.QueueStats{{Name: "q"}})

	families, err := registry.Gather()
	require.NoError(t, err)
	var names []string
	for _, family := range families {
		names = append(names, family.GetName())
	}
	assert.ElementsMatch(t, []string{"spindle_leader", "spindle_clock_steps_total", "spindle_reclaimed_total"}, names)
}
