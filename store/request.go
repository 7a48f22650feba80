package store

import (
	"cmp"
	"encoding/json"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/signal-spindle/spindle/internal/defaults"
)

// The limits of a [Request].
const (
	MaxPayloadBytes = 1 << 20
	maxPayloadDepth = 100
	maxQueueBytes   = 128
	maxNameBytes    = 512
	maxPriority     = 100
	maxMaxAttempts  = 1_000_000
	// maxSpan keeps every sum of a time and a duration far from overflow.
	maxSpan = 100 * 365 * 24 * time.Hour
)

// A Request asks for work. Every field is optional.
type Request struct {
	// Queue is up to 128 of A-Z a-z 0-9 . _ -. The default is "default".
	Queue string
	// Payload is JSON, up to 1 MiB and 100 levels deep. The handler gets the same bytes.
	Payload json.RawMessage
	// Fingerprint, up to 512 bytes, says which requests ask for the same thing.
	// While a signal with this queue, target and fingerprint is active, the
	// request is counted in it and creates nothing.
	Fingerprint string
	// Target, up to 512 bytes, names what the work acts on. Signals of one queue
	// with the same target never spin at once.
	Target string
	// Priority runs from -100 to 100, and higher goes first.
	Priority int
	// Delay puts the work off for this long.
	Delay time.Duration
	// RunAt puts the work off until then. It cannot be given with Delay.
	RunAt time.Time
	// MaxAttempts is how many spins may fail. The default is 5.
	MaxAttempts int
	// AtMostOnce forbids a second spin, unless an operator asks for one.
	AtMostOnce bool
	// Cooldown keeps the fingerprint held for this long after a success.
	Cooldown time.Duration
	// OccurredAt is when the incident began. One newer than any that the signal
	// has seen is a new incident, and cuts a cooldown short.
	OccurredAt time.Time
	// OncePerIncident gives each incident one signal, however that ends. The fingerprint
	// stays held against every request whose OccurredAt is not newer, until 24 h after the
	// last of them. A newer one gets a signal of its own, unless this one has not begun.
	// It needs Fingerprint and OccurredAt.
	OncePerIncident bool
	// RunAgain makes the duplicates that come after a spin has begun, or after a cancel was
	// asked for, into one more signal. That has the latest payload, and waits for this one
	// to end. It needs Fingerprint, and yields to OncePerIncident.
	RunAgain bool
	// StartBy cancels the signal if its first spin has not begun by then.
	StartBy time.Time
	// StartWithin sets StartBy to this long after the signal falls due. It cannot be given with StartBy.
	StartWithin time.Duration
}

// Validate returns an [*InvalidError] if [Store.Submit] would refuse r.
func (r Request) Validate() error {
	switch {
	case r.Priority < -maxPriority || r.Priority > maxPriority:
		return invalid("priority", "must be from %d to %d, not %d", -maxPriority, maxPriority, r.Priority)
	case r.MaxAttempts < 0 || r.MaxAttempts > maxMaxAttempts:
		return invalid("maxAttempts", "must be from 1 to %d, not %d", maxMaxAttempts, r.MaxAttempts)
	case r.Delay != 0 && !r.RunAt.IsZero():
		return invalid("runAt", "replaces delay: give only one of them")
	case r.StartWithin != 0 && !r.StartBy.IsZero():
		return invalid("startBy", "replaces startWithin: give only one of them")
	case r.OncePerIncident && r.Fingerprint == "":
		return invalid("oncePerIncident", "needs a fingerprint, which says what the incident is about")
	case r.OncePerIncident && r.OccurredAt.IsZero():
		return invalid("oncePerIncident", "needs occurredAt, which tells one incident from the next")
	case r.RunAgain && r.Fingerprint == "":
		return invalid("runAgain", "needs a fingerprint, which says what is a duplicate")
	}
	return cmp.Or(
		checkQueue(cmp.Or(r.Queue, defaults.Queue)),
		checkName("fingerprint", r.Fingerprint),
		checkName("target", r.Target),
		checkSpan("delay", r.Delay),
		checkSpan("cooldown", r.Cooldown),
		checkTime("runAt", r.RunAt),
		checkTime("occurredAt", r.OccurredAt),
		checkTime("startBy", r.StartBy),
		checkSpan("startWithin", r.StartWithin),
		checkTime("runAt plus startWithin", r.RunAt.Add(r.StartWithin)),
		checkPayload(r.Payload),
	)
}

func (r Request) withDefaults() Request {
	r.Queue = cmp.Or(r.Queue, defaults.Queue)
	r.MaxAttempts = cmp.Or(r.MaxAttempts, defaults.MaxAttempts)
	if len(r.Payload) == 0 {
		r.Payload = json.RawMessage("null")
	}
	// The database keeps milliseconds. With more, a replay would look newer than what is stored.
	r.OccurredAt = r.OccurredAt.Truncate(time.Millisecond)
	return r
}

// signal returns the fields that r sets on a signal created at now.
func (r Request) signal(now time.Time) Signal {
	s := Signal{
		Queue: r.Queue, Fingerprint: r.Fingerprint, Target: r.Target, Priority: r.Priority, Payload: r.Payload,
		MaxAttempts: r.MaxAttempts, AtMostOnce: r.AtMostOnce, Cooldown: Duration(r.Cooldown), CreatedAt: now, RunAt: r.RunAt,
		OncePerIncident: r.OncePerIncident, RunAgain: r.RunAgain, StartBy: r.StartBy,
	}
	if s.RunAt.IsZero() {
		s.RunAt = now.Add(r.Delay)
	}
	if r.StartWithin > 0 {
		s.StartBy = s.RunAt.Add(r.StartWithin)
	}
	return s
}

func checkQueue(name string) error {
	forbidden := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '_' && r != '-'
	}
	if name == "" || len(name) > maxQueueBytes || strings.ContainsFunc(name, forbidden) {
		return invalid("queue", "must be 1 to %d of A-Z a-z 0-9 . _ -, not %.40q", maxQueueBytes, name)
	}
	return nil
}

// checkName accepts whatever BSON, JSON and an environment variable can all carry.
func checkName(field, name string) error {
	switch {
	case len(name) > maxNameBytes:
		return invalid(field, "is %d bytes long; the limit is %d", len(name), maxNameBytes)
	case !utf8.ValidString(name):
		return invalid(field, "is not valid UTF-8")
	case strings.ContainsRune(name, 0):
		return invalid(field, "must not contain a NUL character")
	}
	return nil
}

func checkRequiredName(field, name string) error {
	if name == "" {
		return invalid(field, "is required")
	}
	return checkName(field, name)
}

func checkSpan(field string, d time.Duration) error {
	if d < 0 || d > maxSpan {
		return invalid(field, "must be from 0s to 100 years, not %v", d)
	}
	return nil
}

func checkTime(field string, t time.Time) error {
	if year := t.UTC().Year(); year < 1 || year > 9999 {
		return invalid(field, "must be in the years 1 to 9999")
	}
	return nil
}

func checkPayload(payload []byte) error {
	switch {
	case len(payload) == 0:
		return nil
	case len(payload) > MaxPayloadBytes:
		return invalid("payload", "is %d bytes long; the limit is 1 MiB", len(payload))
	case depth(payload) > maxPayloadDepth:
		return invalid("payload", "is nested more than %d levels deep", maxPayloadDepth)
	case !utf8.Valid(payload):
		return invalid("payload", "is not valid UTF-8")
	case !json.Valid(payload):
		return invalid("payload", "is not JSON: %v", json.Unmarshal(payload, new(json.RawMessage)))
	}
	return nil
}

// depth returns how deeply the arrays and objects of a JSON text nest.
func depth(text []byte) (deepest int) {
	level, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case c == '[' || c == '{':
			level++
			deepest = max(deepest, level)
		case c == ']' || c == '}':
			level--
		}
	}
	return deepest
}
