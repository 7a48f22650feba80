// Package defaults holds every default value, for the libraries' configs and
// for the binary's settings and help.
package defaults

import "time"

// Where things are.
const (
	Database = "spindle"
	// DevPort is the port of `spindle dev`'s MongoDB, where other commands look first.
	DevPort       = 27470
	Listen        = "127.0.0.1:9470"
	MetricsListen = "127.0.0.1:9471"
)

// A request.
const (
	Queue       = "default"
	MaxAttempts = 5
	// AdapterCooldown absorbs a sender's replays of an incident that was just mended.
	AdapterCooldown = 5 * time.Minute
)

// The store and its policies.
const (
	OpTimeout       = 10 * time.Second
	RetryBase       = time.Second
	RetryMax        = 10 * time.Minute
	BlockAfter      = 3
	BlockFor        = time.Hour
	StormThreshold  = 5
	StormQuiet      = time.Minute
	Retention       = 24 * time.Hour
	FailedRetention = 7 * 24 * time.Hour
	AuditRetention  = 90 * 24 * time.Hour
	RateWindow      = 5 * time.Minute
	LockLease       = 30 * time.Second
	// IncidentHold is how long after its last repeat an incident's fingerprint stays held. It has no setting.
	IncidentHold = 24 * time.Hour
	// KeyLasts is the least time for which an idempotency key is kept. It has no setting.
	KeyLasts = 24 * time.Hour
	PageSize = 50
	// ScanFor is how long one page of a search for text, or one count, may look. It has no setting.
	ScanFor = 2 * time.Second
)

// Claims.
const (
	Heartbeat    = 30 * time.Second
	ReclaimAfter = 3 * time.Minute
	AckTimeout   = time.Minute
	ClaimBatch   = 256
	// MinBatch is the fewest signals for which one write beats a write each. It has no setting.
	MinBatch = 16
	// BatchBytes bounds the documents of one write or one page, and so what one claim returns. It has no setting.
	BatchBytes = 8 << 20
)

// A worker.
const (
	Concurrency  = 8
	MaxHeldBytes = 256 << 20
	PollEvery    = time.Second
	MaxRun       = time.Hour
	Drain        = 30 * time.Second
)

// A distributor.
const (
	SweepEvery   = 5 * time.Second
	LeaderLease  = 30 * time.Second
	ReclaimAlert = 0.05
)

// SweepWithin is how long a healthy fleet may go without a sweep: a change of leader takes a lease and a sweep.
func SweepWithin(leaderLease, sweepEvery time.Duration) time.Duration {
	return leaderLease + 2*sweepEvery
}
