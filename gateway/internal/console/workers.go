package console

import (
	"net/http"

	"github.com/signal-spindle/spindle/store"
)

const maxWorkersShown = 500

// A pulse is what a worker's last heartbeat says of it.
type pulse string

const (
	alive  pulse = "Alive"
	late   pulse = "Late"   // it has missed a heartbeat
	silent pulse = "Silent" // for longer than a claim is safe
)

type workerRow struct {
	store.WorkerStats
	Pulse pulse
}

type fleet struct {
	// Workers has those that lost most claims first.
	Workers             []workerRow
	Alive, Late, Silent int
	// Omitted counts the workers that are not in Workers.
	Omitted int
	Timing  store.Timing
}

func (c *Console) fleetOf(stats store.Stats) fleet {
	f := fleet{Timing: c.cfg.Timing, Omitted: max(len(stats.Workers)-maxWorkersShown, 0)}
	for _, w := range stats.Workers {
		row := workerRow{WorkerStats: w}
		switch quiet := stats.At.Sub(w.LastHeartbeat); {
		case quiet > f.Timing.ReclaimAfter:
			row.Pulse = silent
			f.Silent++
		case quiet > 2*f.Timing.Heartbeat:
			row.Pulse = late
			f.Late++
		default:
			row.Pulse = alive
			f.Alive++
		}
		f.Workers = append(f.Workers, row)
	}
	f.Workers = first(f.Workers, maxWorkersShown)
	return f
}

func (c *Console) workers(w http.ResponseWriter, r *http.Request) error {
	stats, err := c.stats.get(r.Context())
	if err == nil {
		show(c, w, r, frame{template: "workers", Title: "Workers", Tab: "workers", Live: true}, c.fleetOf(stats))
	}
	return err
}
