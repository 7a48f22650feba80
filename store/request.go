package store

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/signal-spindle/spindle/internal/defaults"
)

// The limits of a [Request].
const (
	MaxPayloadBytes = 1 << 20
	MaxKindBytes    = 128
	MaxLabels       = 64
	// MaxLabelBytes bounds the names and values of all the labels together.
	MaxLabelBytes = 8 << 10
	MaxAfter      = 10_000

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
	// Kind, up to 128 bytes, says what sort of work this is, and picks the handler inside a worker.
	Kind string
	// Labels describe the work to people.
	Labels Labels
	// Payload is JSON, up to 1 MiB and 100 levels deep. The handler gets the same bytes.
	Payload json.RawMessage
	// Fingerprint, up to 512 bytes, says which requests ask for the same thing.
	// While a signal with this queue, target and fingerprint is active, the
	// request is counted in it and creates nothing.
	Fingerprint string
	// Target, up to 512 bytes, names what the work acts on. Signals of one queue
	// with the same target never spin at once.
	Target string
	// Group, up to 512 bytes, names whom the work is for, such as a tenant. A queue's limits can count by it.
	Group string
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
	// MaxRun limits each spin, in place of the worker's own limit.
	MaxRun time.Duration
	// IdempotencyKey, up to 512 bytes, makes the request safe to resend. Within a queue it
	// names one submission for 24 h, or for as long as its signal is stored if that is
	// longer. A resend gets the same id and changes nothing, and one with another kind or
	// payload gets [ErrKeyReused]. A standalone server refuses it, for want of transactions.
	IdempotencyKey string
	// NeedsApproval keeps the signal Waiting until an operator approves it. While the
	// fingerprint is held by a signal that needed no approval, the request gets [ErrActiveTwin].
	NeedsApproval bool
	// Ref, up to 512 bytes, names the request for the After of later ones in its batch.
	Ref string
	// After lists up to 10,000 dependencies: the ids of stored signals, or the refs of earlier requests in the
	// same batch. The signal is Waiting until all are Completed, and is Cancelled if one ends otherwise.
	// While the fingerprint is held by a signal with other dependencies, the request gets [ErrActiveTwin].
	// A standalone server refuses it, for want of transactions. See also [Chain] and [Store.Inputs].
	After []string
	// AfterFailure runs the signal once its dependencies have ended, however they did. It needs After.
	AfterFailure bool
	// Traceparent is the W3C trace context that the handler's trace continues. See [Config.Traceparent].
	Traceparent string

	// schedule and scheduledFor are set on the request that a schedule's tick makes.
	schedule     string
	scheduledFor time.Time
	// followUpOf is set on a request that goes with a completion.
	followUpOf string
	// scope is set by [Request.Within].
	scope Scope
	// unencodable is why [Kind.Request] could make no payload.
	unencodable error
}

// Validate returns an [*InvalidError] if [Store.Submit] would refuse r.
func (r Request) Validate() error {
	switch {
	case r.unencodable != nil:
		return invalid("payload", "cannot be written as JSON: %v", r.unencodable)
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
	case r.AfterFailure && len(r.After) == 0:
		return invalid("afterFailure", "needs after, which says what may fail")
	}
	return cmp.Or(
		checkQueue(cmp.Or(r.Queue, defaults.Queue)),
		checkText("kind", r.Kind, MaxKindBytes),
		r.Labels.check(),
		checkName("idempotencyKey", r.IdempotencyKey),
		checkTraceparent(r.Traceparent),
		checkSpan("maxRun", r.MaxRun),
		checkName("fingerprint", r.Fingerprint),
		checkName("target", r.Target),
		checkName("group", r.Group),
		checkName("ref", r.Ref),
		checkAfter(r.After),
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
		OncePerIncident: r.OncePerIncident, RunAgain: r.RunAgain, StartBy: r.StartBy, Group: r.Group, NeedsApproval: r.NeedsApproval,
		Kind: r.Kind, Labels: r.Labels, MaxRun: Duration(r.MaxRun), IdempotencyKey: r.IdempotencyKey, Traceparent: r.Traceparent,
		Schedule: r.schedule, ScheduledFor: r.scheduledFor, AfterFailure: r.AfterFailure, FollowUpOf: r.followUpOf,
	}
	if s.RunAt.IsZero() {
		s.RunAt = now.Add(r.Delay)
	}
	if r.StartWithin > 0 {
		s.StartBy = s.RunAt.Add(r.StartWithin)
	}
	return s
}
