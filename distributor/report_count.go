package distributor

import (
	"context"
)

// count reads what the leader's gauges describe, and publishes it.
func (d *Distributor) count(ctx context.Context) error {
	stats, err := d.store.Stats(ctx)
	if err == nil {
		d.report.census(stats.Queues)
	}
	return err
}
