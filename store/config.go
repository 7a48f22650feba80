package store

import (
	"cmp"
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/logs"
)

// Config says where the signals are and which policies apply to them. A zero
// field takes its default. Give every process of a deployment the same policies:
// each applies its own to the signals that it touches.
type Config struct {
	// URI is a MongoDB connection string. Whatever it asks for, the store writes
	// to a majority and reads from the primary.
	URI string
	// Client replaces URI. Use it to submit or complete inside your own
	// transactions. It stays yours to disconnect.
	Client *mongo.Client
	// Database defaults to the URI's own, or else "spindle".
	Database string
	// SkipMigrate makes Open refuse an older schema instead of migrating it.
	SkipMigrate bool
	// OpTimeout bounds each command sent to the database. The default is 10 s.
	OpTimeout time.Duration

	// RetryBase is the longest wait after a first failure. It doubles with each
	// further one. The default is 1 s.
	RetryBase time.Duration
	// RetryMax is where the doubling stops. The default is 10 min.
	RetryMax time.Duration
	// BlockAfter is how many signals of one fingerprint must fail in a row for the
	// last to be Blocked. The default is 3.
	BlockAfter int
	// BlockFor is how long a block lasts. The default is 1 h.
	BlockFor time.Duration
	// StormThreshold is how many occurrences in one burst make a storm. The default is 5.
	StormThreshold int
	// StormQuiet is the gap that ends a burst. The default is 1 min.
	StormQuiet time.Duration
	// Retention is how long Completed and Cancelled signals are kept. The default is 24 h.
	Retention time.Duration
	// FailedRetention is how long Failed and Timeout signals are kept. The default is 168 h.
	FailedRetention time.Duration
	// AuditRetention is how long the audit trail keeps what is done through this store. The default is 90 days.
	AuditRetention time.Duration
	// RateWindow is how far back the reclaim rate looks: 5 min by default, 1 h at most.
	RateWindow time.Duration

	// Traceparent, if set, returns the W3C trace context that ctx carries, or "". It fills in
	// the requests that have none. Package tracing has one for OpenTelemetry.
	Traceparent func(ctx context.Context) string

	// Logger gets the problems that no call returns as an error. The zero value is silent.
	Logger zerolog.Logger
	// Slog, if set, takes the place of Logger.
	Slog *slog.Logger
	// Registerer, if set, gets the store's metrics.
	Registerer prometheus.Registerer
}

const maxRateWindow = time.Hour

func (c Config) withDefaults() Config {
	c.OpTimeout = cmp.Or(c.OpTimeout, defaults.OpTimeout)
	c.RetryBase = cmp.Or(c.RetryBase, defaults.RetryBase)
	c.RetryMax = cmp.Or(c.RetryMax, defaults.RetryMax)
	c.BlockAfter = cmp.Or(c.BlockAfter, defaults.BlockAfter)
	c.BlockFor = cmp.Or(c.BlockFor, defaults.BlockFor)
	c.StormThreshold = cmp.Or(c.StormThreshold, defaults.StormThreshold)
	c.StormQuiet = cmp.Or(c.StormQuiet, defaults.StormQuiet)
	c.Retention = cmp.Or(c.Retention, defaults.Retention)
	c.FailedRetention = cmp.Or(c.FailedRetention, defaults.FailedRetention)
	c.AuditRetention = cmp.Or(c.AuditRetention, defaults.AuditRetention)
	c.RateWindow = cmp.Or(c.RateWindow, defaults.RateWindow)
	c.Logger = logs.Pick(c.Logger, c.Slog)
	return c
}

// Validate returns an [*InvalidError] if [Open] would refuse c's values.
func (c Config) Validate() error {
	c = c.withDefaults()
	err := cmp.Or(
		checkSpan("OpTimeout", c.OpTimeout),
		checkSpan("RetryBase", c.RetryBase),
		checkSpan("RetryMax", c.RetryMax),
		checkSpan("BlockFor", c.BlockFor),
		checkSpan("StormQuiet", c.StormQuiet),
		checkSpan("Retention", c.Retention),
		checkSpan("FailedRetention", c.FailedRetention),
		checkSpan("AuditRetention", c.AuditRetention),
	)
	switch {
	case err != nil:
		return err
	case (c.URI == "") == (c.Client == nil):
		return invalid("URI", "or Client must be set, and not both")
	case len(c.Database) > 63 || strings.ContainsAny(c.Database, "/\\. \"$\x00"):
		return invalid("Database", `must be up to 63 bytes, with no space and none of / \ . " $, not %.70q`, c.Database)
	case c.RetryMax < c.RetryBase:
		return inconsistent("RetryMax", c.RetryMax, "must not be less than", "RetryBase", c.RetryBase)
	case c.BlockAfter < 1:
		return invalid("BlockAfter", "must be 1 or more, not %d", c.BlockAfter)
	case c.StormThreshold < 1:
		return invalid("StormThreshold", "must be 1 or more, not %d", c.StormThreshold)
	case c.RateWindow < 0 || c.RateWindow > maxRateWindow:
		return invalid("RateWindow", "must be above 0s and at most %v, not %v", maxRateWindow, c.RateWindow)
	}
	return nil
}

// Timing is what a worker and the distributor agree on about a claim. A zero
// field takes its default.
type Timing struct {
	// Heartbeat is how often the worker renews its claims. The default is 30 s.
	Heartbeat time.Duration
	// ReclaimAfter is the window: how long a claim is safe after its last
	// heartbeat. It must hold 3 heartbeats or more. The default is 3 min.
	ReclaimAfter time.Duration
	// AckTimeout is the timeout that a plain acknowledgement sets. The default is 1 min.
	AckTimeout time.Duration
}

const maxAckTimeout = 24 * time.Hour

// WithDefaults returns t with its zero fields filled in.
func (t Timing) WithDefaults() Timing {
	return Timing{
		Heartbeat:    cmp.Or(t.Heartbeat, defaults.Heartbeat),
		ReclaimAfter: cmp.Or(t.ReclaimAfter, defaults.ReclaimAfter),
		AckTimeout:   cmp.Or(t.AckTimeout, defaults.AckTimeout),
	}
}

// Validate returns an [*InvalidError] unless a worker can rely on t.
func (t Timing) Validate() error {
	t = t.WithDefaults()
	switch {
	case t.Heartbeat < time.Millisecond:
		return invalid("Heartbeat", "must be 1ms or more, not %v", t.Heartbeat)
	case t.ReclaimAfter/3 < t.Heartbeat:
		return inconsistent("ReclaimAfter", t.ReclaimAfter, "must be at least 3 times", "Heartbeat", t.Heartbeat)
	}
	return cmp.Or(checkSpan("ReclaimAfter", t.ReclaimAfter), checkAckTimeout("AckTimeout", t.AckTimeout))
}

// GiveUpAfter is how long a worker may go on after sending the last write that
// was confirmed. It leaves one heartbeat of the window in which to stop.
func (t Timing) GiveUpAfter() time.Duration {
	t = t.WithDefaults()
	return t.ReclaimAfter - t.Heartbeat
}

func checkAckTimeout(field string, d time.Duration) error {
	if d <= 0 || d > maxAckTimeout {
		return invalid(field, "must be above 0s and at most 24h, not %v", d)
	}
	return nil
}
