package console

import "github.com/signal-spindle/spindle/store"

const maxWorkersShown = 500

type fleet struct {
	// Workers has those that lost most claims first.
	Workers             []store.WorkerStats
	Alive, Late, Silent int
	// Omitted counts the workers that are not in Workers.
	Omitted   int
	Standards store.Standards
}

func fleetOf(stats store.Stats) fleet {
	pulses := map[store.Pulse]int{}
	for _, w := range stats.Workers {
		pulses[w.Pulse]++
	}
	return fleet{
		Workers: first(stats.Workers, maxWorkersShown), Omitted: max(len(stats.Workers)-maxWorkersShown, 0), Standards: stats.Standards,
		Alive: pulses[store.PulseAlive], Late: pulses[store.PulseLate], Silent: pulses[store.PulseSilent],
	}
}

func (v *visit) workers() error {
	stats, err := v.readStats()
	if err == nil {
		show(v, frame{template: "workers", Title: "Workers", Tab: "workers", Live: true}, fleetOf(stats))
	}
	return err
}
