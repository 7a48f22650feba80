package distributor

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/signal-spindle/spindle/store"
)

// count reads what the leader's gauges describe, and publishes it. A reading that fails
// does not hold up the others: schedules are most likely to be late when something is wrong.
func (d *Distributor) count(ctx context.Context) error {
	signalsErr := d.countSignals(ctx)

	overdue, overdueErr := d.store.OverdueSchedules(ctx)
	if overdueErr == nil {
		d.report.overdue(overdue)
	}
	limits, limitsErr := d.store.AllLimits(ctx)
	if limitsErr == nil {
		d.report.limits(limits, time.Now())
	}
	return errors.Join(signalsErr, overdueErr, limitsErr)
}

func (d *Distributor) countSignals(ctx context.Context) error {
	stats, err := d.store.Stats(ctx)
	if err != nil {
		return err
	}
	d.report.census(stats.Queues)

	var awaited []store.ApprovalStats
	if slices.ContainsFunc(stats.Queues, func(q store.QueueStats) bool { return q.Phases[store.Waiting] > 0 }) {
		awaited, err = d.store.Approvals(ctx)
	}
	if err == nil {
		d.report.approvals(awaited, stats.At)
	}
	return err
}

// zeroes has a sample for each queue of the last census, so that an alert ends
// as soon as its cause does. The caller holds mu.
func (r *report) zeroes() (samples []sample) {
	for _, queue := range r.queues {
		samples = append(samples, sampleOf(0, r.metrics.Queue(queue)))
	}
	return samples
}

// approvals publishes what awaits approval, at the database's time now.
func (r *report) approvals(queues []store.ApprovalStats, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.leader {
		return
	}
	counts, ages, sums := r.zeroes(), r.zeroes(), map[string]int64{}
	for _, q := range queues {
		label := r.metrics.Queue(q.Queue)
		sums[label] += q.Awaiting
		ages = append(ages, sampleOf(now.Sub(q.OldestAt).Seconds(), label))
	}
	for label, n := range sums {
		counts = append(counts, sampleOf(float64(n), label))
	}
	r.metrics.approvals.replace(counts...)
	r.metrics.oldestApproval.replace(ages...)
}
