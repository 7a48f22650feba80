package console

import (
	"context"
	"time"

	"github.com/signal-spindle/spindle/store"
)

// readings are costly, so all visits share them. They cover every queue: a page
// gets them only through the methods below, which cut them down to its view.
type readings struct {
	stats     cache[store.Stats]
	approvals cache[[]store.ApprovalStats]
	limits    cache[[]store.QueueLimits]
	schedules cache[[]store.ScheduleStatus]
}

// drop makes the page that follows an action show what it did.
func (r *readings) drop() {
	r.stats.drop()
	r.approvals.drop()
	r.limits.drop()
	r.schedules.drop()
}

func (v *visit) readStats() (store.Stats, error) {
	stats, err := v.shared.stats.get(v.ctx)
	return v.view.OwnStats(stats), err
}

func (v *visit) readApprovals() ([]store.ApprovalStats, error) {
	all, err := v.shared.approvals.get(v.ctx)
	return v.view.OwnApprovals(all), err
}

func (v *visit) readLimits() ([]store.QueueLimits, error) {
	all, err := v.shared.limits.get(v.ctx)
	return v.view.OwnLimits(all), err
}

func (v *visit) readSchedules() ([]store.ScheduleStatus, error) {
	all, err := v.shared.schedules.get(v.ctx)
	return v.view.OwnSchedules(all), err
}

// readStandards makes do with those of an old reading, because they seldom change and stats count every signal.
func (v *visit) readStandards() (store.Standards, error) {
	if known := v.standards.Load(); known != nil {
		return *known, nil
	}
	stats, err := v.readStats()
	return stats.Standards, err
}

func (c *Console) loadStats(ctx context.Context) (store.Stats, error) {
	began := time.Now()
	stats, err := c.store.Stats(ctx)
	if err != nil {
		return stats, err
	}
	stats = stats.JudgedBy(c.cfg.Standards)
	c.skew.Store(int64(time.Until(stats.At)))
	c.standards.Store(new(stats.Standards))
	if time.Since(began) > cacheFor { // it may have waited out an outage
		c.troubleAt.Store(new(c.now()))
	}
	return stats, nil
}

// loadSchedules drops the payloads, which no page shows, so that the cache stays small.
func (c *Console) loadSchedules(ctx context.Context) ([]store.ScheduleStatus, error) {
	all, err := c.store.Schedules(ctx)
	for i := range all {
		all[i].Request.Payload = nil
	}
	return all, err
}

// report takes the result of a use of the store.
func (c *Console) report(err error) {
	c.cfg.Report(err)
	if err != nil {
		c.troubleAt.Store(new(c.now()))
	}
}

// justRecovered reports whether the database was in trouble so lately that no distributor need have swept since.
func (c *Console) justRecovered(stats store.Stats) bool {
	at := c.troubleAt.Load()
	return at != nil && stats.At.Sub(*at) < time.Duration(stats.Standards.SweepWithin)
}
