package console

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

const maxLosersShown, maxLossesShown = 5, 6

type overviewPage struct {
	Stats     store.Stats
	Threshold float64
	// Alerting has the queues whose reclaim rate is above the threshold.
	Alerting []store.QueueStats
	// Unswept is judged as a worker judges it: by the reclaim window.
	Unswept bool
	// Outdated names the workers of an earlier release.
	Outdated string

	Pending, Processing, Review, Blocked int64
	Fleet                                fleet
	Losers                               []workerRow
	Losses                               losses

	Queue, Range     string
	Ranges           []string
	Throughput, Rate chart
}

func (c *Console) overview(w http.ResponseWriter, r *http.Request) error {
	p := overviewPage{Queue: r.Form.Get("queue"), Range: cmp.Or(r.Form.Get("range"), "15m"), Ranges: ranges, Threshold: c.cfg.ReclaimAlert}
	if !slices.Contains(ranges, p.Range) {
		return invalid("range", "must be one of %v, not %.40q", ranges, p.Range)
	}
	err := store.Filter{Queue: p.Queue}.Validate()
	if err != nil {
		return err
	}
	p.Stats, err = c.stats.get(r.Context())
	if err != nil {
		return err
	}
	p.Losses, err = c.losses.get(r.Context())
	if err != nil {
		return err
	}
	span, _ := time.ParseDuration(p.Range)
	activity, err := c.store.Activity(r.Context(), p.Queue, span/chartSteps, chartSteps)
	if err != nil {
		return err
	}
	p.Throughput, p.Rate = throughputChart(activity, span/chartSteps), rateChart(activity, span/chartSteps, p.Threshold)

	p.Unswept = p.Stats.LastSweepAt == nil || p.Stats.At.Sub(*p.Stats.LastSweepAt) > c.cfg.Timing.ReclaimAfter
	for _, q := range p.Stats.Queues {
		p.Pending += q.Phases[store.Pending]
		p.Processing += q.Phases[store.Processing]
		p.Blocked += q.Phases[store.Blocked]
		p.Review += q.AwaitingReview
		if c.alerts(q.ReclaimRatio) {
			p.Alerting = append(p.Alerting, q)
		}
	}
	p.Fleet, p.Outdated = c.fleetOf(p.Stats), wire.OutdatedWorkers(p.Stats)
	for _, worker := range first(p.Fleet.Workers, maxLosersShown) {
		if worker.RecentReclaims > 0 {
			p.Losers = append(p.Losers, worker)
		}
	}
	p.Losses.Latest = first(p.Losses.Latest, maxLossesShown)

	f := frame{template: "overview", Title: "Overview", Tab: "overview", Live: true}
	if len(p.Alerting) > 0 {
		f.Title = "Reclaim alert"
	}
	show(c, w, r, f, p)
	return nil
}

func first[T any](items []T, n int) []T { return items[:min(n, len(items))] }
