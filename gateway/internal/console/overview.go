package console

import (
	"cmp"
	"slices"
	"time"

	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

const maxLosersShown = 5

type overviewPage struct {
	Stats store.Stats
	// Alerting has the queues whose reclaim rate is above the threshold.
	Alerting []store.QueueStats
	// Unserved has the queues whose due signals have no live worker.
	Unserved []store.QueueStats
	// Recovering says that the database's own trouble may be why there has been no sweep.
	Recovering bool
	// Outdated names the workers of an earlier release.
	Outdated string

	Pending, Processing, Review, Blocked int64
	Fleet                                fleet
	Losers                               []store.WorkerStats
	Losses                               losses

	Queue, Range     string
	Ranges           []string
	Throughput, Rate chart
}

func (v *visit) overview() error {
	p := overviewPage{Queue: v.r.Form.Get("queue"), Range: cmp.Or(v.r.Form.Get("range"), "15m"), Ranges: ranges}
	if !slices.Contains(ranges, p.Range) {
		return invalid("range", "must be one of %v, not %.40q", ranges, p.Range)
	}
	err := store.Filter{Queue: p.Queue}.Validate()
	if err != nil {
		return err
	}
	p.Stats, err = v.readStats()
	if err != nil {
		return err
	}
	p.Losses, err = v.readLosses()
	if err != nil {
		return err
	}
	span, _ := time.ParseDuration(p.Range)
	activity, err := v.view.Activity(v.ctx, p.Queue, span/chartSteps, chartSteps)
	if err != nil {
		return err
	}
	p.Throughput, p.Rate = throughputChart(activity, span/chartSteps), rateChart(activity, span/chartSteps, p.Stats.Standards.ReclaimAlert)

	p.Recovering = p.Stats.LastSweepAt != nil && v.justRecovered(p.Stats)
	for _, q := range p.Stats.Queues {
		p.Pending += q.Phases[store.Pending]
		p.Processing += q.Phases[store.Processing]
		p.Blocked += q.Phases[store.Blocked]
		p.Review += q.AwaitingReview
		if q.Alerting {
			p.Alerting = append(p.Alerting, q)
		}
		if q.Unserved {
			p.Unserved = append(p.Unserved, q)
		}
	}
	p.Fleet, p.Outdated = fleetOf(p.Stats), wire.OutdatedWorkers(p.Stats)
	for _, worker := range first(p.Fleet.Workers, maxLosersShown) {
		if worker.RecentReclaims > 0 {
			p.Losers = append(p.Losers, worker)
		}
	}

	f := frame{template: "overview", Title: "Overview", Tab: "overview", Live: true}
	if len(p.Alerting) > 0 {
		f.Title = "Reclaim alert"
	}
	show(v, f, p)
	return nil
}

func first[T any](items []T, n int) []T { return items[:min(n, len(items))] }
