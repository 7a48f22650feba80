package distributor

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/logs"
	"github.com/signal-spindle/spindle/store"
)

// Config shapes a [Distributor]. A zero field takes its default.
type Config struct {
	// ReclaimAfter is how long a claim must have gone without a heartbeat. A claim
	// whose worker relies on a longer window gets that. The default is 3 min.
	ReclaimAfter time.Duration
	// Heartbeat is how long workers are given to report, after the distributor
	// starts, an outage ends, or the database's clock steps. The default is 30 s.
	Heartbeat time.Duration
	// SweepEvery defaults to 5 s.
	SweepEvery time.Duration
	// LeaderLease is how long a dead leader goes unreplaced. The default is 30 s.
	LeaderLease time.Duration
	// ReclaimAlert is the reclaim rate above which the alert is on. The default is 0.05.
	ReclaimAlert float64

	// Logger is silent by default.
	Logger zerolog.Logger
	// Slog, if set, takes the place of Logger.
	Slog *slog.Logger
	// Registerer, if set, gets the distributor's metrics.
	Registerer prometheus.Registerer
}

func (c Config) withDefaults() Config {
	c.Logger = logs.Pick(c.Logger, c.Slog)
	timing := store.Timing{Heartbeat: c.Heartbeat, ReclaimAfter: c.ReclaimAfter}.WithDefaults()
	c.Heartbeat, c.ReclaimAfter = timing.Heartbeat, timing.ReclaimAfter
	c.SweepEvery = cmp.Or(c.SweepEvery, defaults.SweepEvery)
	c.LeaderLease = cmp.Or(c.LeaderLease, defaults.LeaderLease)
	c.ReclaimAlert = cmp.Or(c.ReclaimAlert, defaults.ReclaimAlert)
	return c
}

// Validate returns a [*store.InvalidError] if [New] would refuse c.
func (c Config) Validate() error {
	c = c.withDefaults()
	const longest = 100 * 365 * 24 * time.Hour
	span := func(field string, d time.Duration) error {
		if d < time.Millisecond || d > longest {
			return &store.InvalidError{Field: field, Reason: fmt.Sprintf("must be from 1ms to 100 years, not %v", d)}
		}
		return nil
	}
	if !(c.ReclaimAlert > 0 && c.ReclaimAlert < 1) { // NaN fails both comparisons
		return &store.InvalidError{Field: "ReclaimAlert", Reason: fmt.Sprintf("must be a ratio below 1, such as 0.05 for 5%%, not %v", c.ReclaimAlert)}
	}
	return cmp.Or(
		span("ReclaimAfter", c.ReclaimAfter),
		span("Heartbeat", c.Heartbeat),
		span("SweepEvery", c.SweepEvery),
		span("LeaderLease", c.LeaderLease),
	)
}

// campaignEvery is how often the lease is renewed or tried for.
func (c Config) campaignEvery() time.Duration { return min(c.SweepEvery, c.LeaderLease/3) }

// probeEvery is often enough to see any outage that could make a live claim look abandoned.
func (c Config) probeEvery() time.Duration { return min(c.SweepEvery, c.Heartbeat/2) }

// gracePeriod is how long workers are given to report after an outage. They may find that
// the database is back a second after the distributor: the driver looks twice a second.
func (c Config) gracePeriod() time.Duration { return max(c.Heartbeat, time.Second) }

func (c Config) standards() store.Standards {
	return store.Standards{
		SweepWithin: store.Duration(defaults.SweepWithin(c.LeaderLease, c.SweepEvery)), ReclaimAlert: c.ReclaimAlert,
		Heartbeat: store.Duration(c.Heartbeat), ReclaimAfter: store.Duration(c.ReclaimAfter),
	}
}
