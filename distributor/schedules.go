package distributor

import (
	"context"
	"time"

	"github.com/signal-spindle/spindle/internal/pace"
)

// noticeSchedulesIn is the longest that the leader goes without seeing a schedule that was just set.
const noticeSchedulesIn = time.Second

// keepFiring has a loop of its own, so that no tick waits for a sweep.
func (d *Distributor) keepFiring(ctx context.Context, elected <-chan struct{}) {
	trouble := pace.Trouble{Log: d.log, Doing: "fire schedules"}
	for ctx.Err() == nil {
		wait := min(noticeSchedulesIn, d.cfg.SweepEvery)
		if d.report.leading() {
			firing, err := d.store.FireSchedules(ctx)
			d.report.firing(firing)
			if ctx.Err() == nil {
				trouble.Report(err)
			}
			if err == nil && !firing.NextAt.IsZero() {
				wait = min(wait, firing.NextIn)
			}
		}
		select {
		case <-ctx.Done():
		case <-elected:
		case <-time.After(wait):
		}
	}
}
