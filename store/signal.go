package store

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

// A Phase is where a signal stands in its life.
type Phase string

// Pending, Processing and Blocked are active. The others are terminal.
const (
	Pending    Phase = "Pending"    // waits for its time, its target or a worker
	Processing Phase = "Processing" // claimed
	Blocked    Phase = "Blocked"    // its fingerprint keeps failing; absorbs duplicates for a while
	Completed  Phase = "Completed"
	Failed     Phase = "Failed"
	Timeout    Phase = "Timeout" // nobody knows how its last spin ended
	Cancelled  Phase = "Cancelled"
)

// Phases returns every phase, the active ones first.
func Phases() []Phase {
	return []Phase{Pending, Processing, Blocked, Completed, Failed, Timeout, Cancelled}
}

// ParsePhase reads a phase's name, in any letter case.
func ParsePhase(name string) (Phase, error) {
	for _, phase := range Phases() {
		if strings.EqualFold(name, string(phase)) {
			return phase, nil
		}
	}
	return "", invalid("phase", "must be one of %v, not %q", Phases(), name)
}

// Terminal reports whether only an operator can move a signal on from p.
func (p Phase) Terminal() bool {
	return p == Completed || p == Failed || p == Timeout || p == Cancelled
}

// A Signal is a unit of work, as it stood when it was read. Its times come from
// the database's clock.
type Signal struct {
	// ID is opaque.
	ID string `bson:"_id" json:"id"`

	// The first submission sets the fields from Queue to Cooldown, and they never change.

	// Queue is [Request.Queue].
	Queue string `bson:"queue" json:"queue"`
	// Fingerprint is [Request.Fingerprint].
	Fingerprint string `bson:"fingerprint" json:"fingerprint"`
	// Target is [Request.Target].
	Target string `bson:"target" json:"target"`
	// Priority is [Request.Priority].
	Priority int `bson:"priority" json:"priority"`
	// Payload is [Request.Payload], byte for byte.
	Payload json.RawMessage `bson:"payload" json:"payload"`
	// MaxAttempts is [Request.MaxAttempts].
	MaxAttempts int `bson:"maxAttempts" json:"maxAttempts"`
	// AtMostOnce is [Request.AtMostOnce].
	AtMostOnce bool `bson:"atMostOnce" json:"atMostOnce"`
	// Cooldown is [Request.Cooldown].
	Cooldown Duration `bson:"cooldown,omitempty" json:"cooldown"`

	// CreatedAt is when the first submission was stored.
	CreatedAt time.Time `bson:"createdAt" json:"createdAt"`
	// Deduplication counts the submissions. A duplicate changes only this and Storm.
	Deduplication Deduplication `bson:"deduplication" json:"deduplication"`
	// Storm says whether they have come in a burst.
	Storm Storm `bson:"storm" json:"storm"`

	// Phase is where the signal stands.
	Phase Phase `bson:"phase" json:"phase"`
	// RunAt is when the signal falls due.
	RunAt time.Time `bson:"runAt" json:"runAt"`
	// ClaimedBy names the worker that has the claim, or that ended the last spin.
	ClaimedBy string `bson:"claimedBy,omitempty" json:"claimedBy,omitempty"`
	// ClaimedAt is the claim's last sign of life: each heartbeat moves it.
	ClaimedAt time.Time `bson:"claimedAt,omitempty" json:"claimedAt,omitzero"`
	// Acknowledged says that the claim's spin has begun.
	Acknowledged bool `bson:"acknowledged,omitempty" json:"acknowledged"`
	// Timeout protects the claim until then, even without heartbeats.
	Timeout time.Time `bson:"timeout,omitempty" json:"timeout,omitzero"`
	// Fence rises with each claim and never falls. A downstream system that
	// remembers the highest it has seen for this ID can refuse a former owner.
	Fence int64 `bson:"fence" json:"fence"`
	// Attempt counts the spins begun, less those that were released.
	Attempt int `bson:"attempt" json:"attempt"`
	// History holds the last 20 claims that did not complete, oldest first.
	History []Attempt `bson:"history,omitempty" json:"history,omitempty"`
	// CancelRequested says that an operator has asked the spin to stop.
	CancelRequested bool `bson:"cancelRequested,omitempty" json:"cancelRequested"`
	// FinishedAt is when the signal entered a terminal phase.
	FinishedAt time.Time `bson:"finishedAt,omitempty" json:"finishedAt,omitzero"`
	// RequiresManualReview keeps the signal, and its fingerprint, until an
	// operator retries or cancels it.
	RequiresManualReview bool `bson:"requiresManualReview,omitempty" json:"requiresManualReview"`
	// BlockedUntil is when its block ends.
	BlockedUntil time.Time `bson:"blockedUntil,omitempty" json:"blockedUntil,omitzero"`
	// BlockReason says why it was blocked.
	BlockReason string `bson:"blockReason,omitempty" json:"blockReason,omitempty"`

	// Damage says why the stored document cannot be decoded, if it cannot. The
	// other fields then hold only what could be read.
	Damage string `bson:"-" json:"damage,omitempty"`
}

// Deduplication counts the submissions that were made for a signal.
type Deduplication struct {
	// OccurrenceCount includes the first submission.
	OccurrenceCount int64 `bson:"occurrenceCount" json:"occurrenceCount"`
	// FirstSeenAt is when the first was stored.
	FirstSeenAt time.Time `bson:"firstSeenAt" json:"firstSeenAt"`
	// LastSeenAt is when the latest was counted.
	LastSeenAt time.Time `bson:"lastSeenAt" json:"lastSeenAt"`
	// LastOccurredAt is the newest [Request.OccurredAt] among them.
	LastOccurredAt time.Time `bson:"lastOccurredAt,omitempty" json:"lastOccurredAt,omitzero"`
}

// Storm says whether a signal's occurrences have come in a burst.
type Storm struct {
	// IsStorm stays set once a burst has reached [Config.StormThreshold].
	IsStorm bool `bson:"isStorm,omitempty" json:"isStorm"`
	// StormID identifies the storm.
	StormID string `bson:"stormId,omitempty" json:"stormId,omitempty"`
	// AggregatedCount is the size of the latest burst.
	AggregatedCount int64 `bson:"aggregatedCount" json:"aggregatedCount"`
	// DetectedAt is when IsStorm was set.
	DetectedAt time.Time `bson:"detectedAt,omitempty" json:"detectedAt,omitzero"`
}

// An Attempt records a claim that did not complete its signal.
type Attempt struct {
	// Number is 0 for a claim whose spin never began.
	Number int `bson:"attempt" json:"attempt"`
	// Fence is the one that the claim had.
	Fence int64 `bson:"fence" json:"fence"`
	// Worker made the claim.
	Worker string `bson:"worker" json:"worker"`
	// Outcome is how the claim ended.
	Outcome Outcome `bson:"outcome" json:"outcome"`
	// At is when it ended.
	At time.Time `bson:"at" json:"at"`
	// Error is cut to 4 KiB.
	Error string `bson:"error,omitempty" json:"error,omitempty"`
}

// An Outcome is how an [Attempt] ended.
type Outcome string

// The outcomes.
const (
	OutcomeFailed    Outcome = "failed"
	OutcomeReleased  Outcome = "released"
	OutcomeReclaimed Outcome = "reclaimed"
)

// Duration is a [time.Duration] that JSON spells as a string, such as "1m30s".
type Duration time.Duration

func (d Duration) String() string { return time.Duration(d).String() }

// MarshalText implements [encoding.TextMarshaler].
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil {
		return fmt.Errorf("%.40q is not a duration such as \"90s\" or \"1h30m\"", text)
	}
	*d = Duration(parsed)
	return nil
}
