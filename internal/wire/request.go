package wire

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/store"
)

// A RequestField is one field of a submission.
type RequestField struct {
	Spelling
	// AdapterDoc, if set, makes the field a parameter of the adapters' URLs, and describes it there.
	AdapterDoc string
	// Show, if set, gives the field's text on a signal's page, or "" to leave it out.
	Show func(store.Signal) string

	in func(*store.Request) jsonValue
}

// In points at the field in r.
func (f RequestField) In(r *store.Request) Value { return f.in(r) }

// RequestFields lists the fields of a submission.
var RequestFields = []RequestField{
	{
		Spelling: Spelling{
			Name: "queue", Shorthand: "q", Usage: "the signal's `QUEUE`",
			Doc: fmt.Sprintf("Up to 128 of A-Z a-z 0-9 . _ -. The default is %q.", defaults.Queue),
		},
		AdapterDoc: fmt.Sprintf("The default is %q.", defaults.Queue),
		in:         func(r *store.Request) jsonValue { return (*Text)(&r.Queue) },
	}, {
		Spelling: Spelling{
			Name: "kind", Label: "Kind", Usage: "the `KIND` of work, which picks the handler inside a worker",
			Doc: "What sort of work it is, which picks the handler inside a worker. Up to 128 bytes.",
		},
		in:   func(r *store.Request) jsonValue { return (*Text)(&r.Kind) },
		Show: func(s store.Signal) string { return s.Kind },
	}, {
		Spelling: Spelling{
			Name: "labels", Usage: "describe the signal with `NAME=VALUE`; repeat it for more",
			Doc: "Describes the work to people. Up to 64 pairs of text, 8 KiB in all.",
		},
		in: func(r *store.Request) jsonValue { return (*Labels)(&r.Labels) },
	}, {
		Spelling: Spelling{Name: "payload", Usage: "the `JSON` that the handler gets", Doc: "Any JSON, up to 1 MiB and 100 levels deep."},
		in:       func(r *store.Request) jsonValue { return (*JSON)(&r.Payload) },
	}, {
		Spelling: Spelling{
			Name: "fingerprint", Label: "Fingerprint", Usage: "signals with the same `TEXT` are duplicates while one is active",
			Doc: "Submissions with the same queue, target and fingerprint are counted in one active signal. Up to 512 bytes.",
		},
		in:   func(r *store.Request) jsonValue { return (*Text)(&r.Fingerprint) },
		Show: func(s store.Signal) string { return s.Fingerprint },
	}, {
		Spelling: Spelling{
			Name: "target", Label: "Target", Usage: "signals with the same `NAME` never spin at once",
			Doc: "Signals of one queue with the same target never spin at once. Up to 512 bytes.",
		},
		in:   func(r *store.Request) jsonValue { return (*Text)(&r.Target) },
		Show: func(s store.Signal) string { return s.Target },
	}, {
		Spelling: Spelling{
			Name: "group", Label: "Group", Usage: "the `NAME`, such as a tenant's, that the queue's group limits count by",
			Doc: "Whom the work is for, such as a tenant. The queue's group limits count by it. Up to 512 bytes.",
		},
		in:   func(r *store.Request) jsonValue { return (*Text)(&r.Group) },
		Show: func(s store.Signal) string { return s.Group },
	}, {
		Spelling: Spelling{
			Name: "priority", Label: "Priority", Usage: "`N` from -100 to 100; higher goes first",
			Doc: "From -100 to 100. Higher goes first.",
		},
		AdapterDoc: "From -100 to 100. Higher goes first.",
		in:         func(r *store.Request) jsonValue { return (*Int)(&r.Priority) },
		Show:       func(s store.Signal) string { return showIf(s.Priority != 0, strconv.Itoa(s.Priority)) },
	}, {
		Spelling:   Spelling{Name: "delay", Usage: "put the work off for this `DURATION`", Doc: `Puts the work off, such as "90s".`},
		AdapterDoc: `Puts the work off, such as "90s", so that an incident may pass by itself.`,
		in:         func(r *store.Request) jsonValue { return (*Duration)(&r.Delay) },
	}, {
		Spelling: Spelling{Name: "runAt", Usage: "put the work off until this RFC 3339 `TIME`", Doc: "Replaces delay."},
		in:       func(r *store.Request) jsonValue { return (*Time)(&r.RunAt) },
	}, {
		Spelling: Spelling{
			Name: "maxAttempts", Label: "Attempt", Usage: "let `N` spins fail at most",
			Doc: fmt.Sprintf("How many spins may fail. The default is %d.", defaults.MaxAttempts),
		},
		in:   func(r *store.Request) jsonValue { return (*Int)(&r.MaxAttempts) },
		Show: func(s store.Signal) string { return fmt.Sprintf("%d of %d", s.Attempt, s.MaxAttempts) },
	}, {
		Spelling: Spelling{
			Name: "atMostOnce", Label: "At most once", Usage: "forbid a second spin, unless an operator asks for one",
			Doc: "Forbids a second spin, unless an operator asks for one.",
		},
		AdapterDoc: "Forbids a second spin, unless an operator asks for one.",
		in:         func(r *store.Request) jsonValue { return (*Bool)(&r.AtMostOnce) },
		Show:       func(s store.Signal) string { return showIf(s.AtMostOnce, "yes") },
	}, {
		Spelling: Spelling{
			Name: "cooldown", Label: "Cooldown", Usage: "absorb duplicates for this `DURATION` after a success",
			Doc: "Keeps the fingerprint held for this long after a success.",
		},
		AdapterDoc: "How long a success absorbs replays. The default is " + text.Duration(defaults.AdapterCooldown) + ".",
		in:         func(r *store.Request) jsonValue { return (*Duration)(&r.Cooldown) },
		Show:       func(s store.Signal) string { return showIf(s.Cooldown != 0, s.Cooldown.String()) },
	}, {
		Spelling: Spelling{
			Name: "occurredAt", Usage: "the RFC 3339 `TIME` when the incident began",
			Doc: "When the incident began. A newer one cuts a cooldown short.",
		},
		in: func(r *store.Request) jsonValue { return (*Time)(&r.OccurredAt) },
	}, {
		Spelling: Spelling{
			Name: "oncePerIncident", Label: "Per incident", Usage: "give each --occurred-at of a fingerprint one signal, however that ends",
			Doc: "Gives each incident one signal, however that ends. A newer occurredAt gets another. Needs fingerprint and occurredAt.",
		},
		AdapterDoc: "Gives each incident one signal, however that ends. The default is atMostOnce, for a message that has a time.",
		in:         func(r *store.Request) jsonValue { return (*Bool)(&r.OncePerIncident) },
		Show:       func(s store.Signal) string { return showIf(s.OncePerIncident, "once") },
	}, {
		Spelling: Spelling{
			Name: "runAgain", Label: "Run again", Usage: "make the duplicates that come after a spin has begun into one more signal",
			Doc: "Duplicates that come after a spin has begun make one more signal, with the latest payload. Needs fingerprint.",
		},
		in:   func(r *store.Request) jsonValue { return (*Bool)(&r.RunAgain) },
		Show: func(s store.Signal) string { return showIf(s.RunAgain, "yes") },
	}, {
		Spelling: Spelling{
			Name: "startBy", Label: "Start by", Usage: "cancel the signal unless it has begun by this RFC 3339 `TIME`",
			Doc: "Cancels the signal unless its first spin has begun by then.",
		},
		in:   func(r *store.Request) jsonValue { return (*Time)(&r.StartBy) },
		Show: func(s store.Signal) string { return showIf(!s.StartBy.IsZero(), s.StartBy.UTC().Format(time.RFC3339)) },
	}, {
		Spelling: Spelling{
			Name: "startWithin", Usage: "cancel the signal unless it has begun this `DURATION` after it falls due",
			Doc: "Replaces startBy, and counts from when the signal falls due.",
		},
		AdapterDoc: "Cancels a signal unless its first spin has begun this long after it falls due.",
		in:         func(r *store.Request) jsonValue { return (*Duration)(&r.StartWithin) },
	}, {
		Spelling: Spelling{
			Name: "maxRun", Label: "Run limit", Usage: "stop a spin after this `DURATION`, in place of the worker's limit",
			Doc: "Limits each spin, in place of the worker's own limit.",
		},
		in:   func(r *store.Request) jsonValue { return (*Duration)(&r.MaxRun) },
		Show: func(s store.Signal) string { return showIf(s.MaxRun != 0, text.Duration(time.Duration(s.MaxRun))) },
	}, {
		Spelling: Spelling{
			Name: "idempotencyKey", Label: "Key", Usage: "sending again with the same `KEY` gives the same signal, in any phase",
			Doc: "Names this submission within its queue, for 24 h or while its signal is stored. " +
				"A resend is a duplicate, and one with another kind or payload is refused. Up to 512 bytes.",
		},
		in:   func(r *store.Request) jsonValue { return (*Text)(&r.IdempotencyKey) },
		Show: func(s store.Signal) string { return s.IdempotencyKey },
	}, {
		Spelling: Spelling{
			Name: "needsApproval", Label: "Approval", Usage: "keep the signal Waiting until an operator approves it",
			Doc: "Keeps the signal Waiting until an operator approves it. It is refused while its fingerprint is held by a signal that needed none.",
		},
		AdapterDoc: "Keeps each signal Waiting until an operator approves it.",
		in:         func(r *store.Request) jsonValue { return (*Bool)(&r.NeedsApproval) },
		Show:       Approval,
	}, {
		Spelling: Spelling{
			Name: "ref", Usage: "the `NAME` by which a later follow-up can be --after this one",
			Doc: "Names the submission for the after of later ones in the same array, which is then stored whole or not at all.",
		},
		in: func(r *store.Request) jsonValue { return (*Text)(&r.Ref) },
	}, {
		Spelling: Spelling{
			Name: "after", Usage: "keep the signal Waiting until the one with this `ID` has completed; repeat it for more",
			Doc: "Up to 10,000 ids of stored signals, or refs of earlier elements of the same array. " +
				"The signal is Waiting until all have completed, and is cancelled if one ends otherwise.",
		},
		in: func(r *store.Request) jsonValue { return (*Names)(&r.After) },
	}, {
		Spelling: Spelling{
			Name: "afterFailure", Label: "On failure", Usage: "run once those of --after have ended, even if some failed",
			Doc: "Lets the signal run once its dependencies have ended, even if some failed. Needs after.",
		},
		in:   func(r *store.Request) jsonValue { return (*Bool)(&r.AfterFailure) },
		Show: func(s store.Signal) string { return showIf(s.AfterFailure, "runs even if a dependency fails") },
	}, {
		Spelling: Spelling{
			Name: "traceparent", Label: "Trace", Usage: "the W3C trace `CONTEXT` that the handler continues, or $TRACEPARENT",
			Doc: "The W3C trace context that the handler's trace continues.",
		},
		in:   func(r *store.Request) jsonValue { return (*Text)(&r.Traceparent) },
		Show: func(s store.Signal) string { return s.Traceparent },
	},
}

func showIf(set bool, shown string) string {
	if !set {
		return ""
	}
	return shown
}

var requestNames = seq.Map(RequestFields, func(f RequestField) string { return f.Name })

// Decode reads one JSON object into a valid request. What the record leaves out,
// or gives as null, comes from base.
func Decode(record []byte, base store.Request) (store.Request, error) {
	req, scheduled, limited := base, false, false
	err := readObject(record, "submission", requestNames, func(i int, value json.RawMessage) string {
		name, field := requestNames[i], RequestFields[i].in(&req)
		if string(value) == "null" && field.Kind() != KindAny {
			return ""
		}
		if (name == "delay" || name == "runAt") && !scheduled { // either replaces both of base's
			req.Delay, req.RunAt, scheduled = 0, time.Time{}, true
		}
		if (name == "startBy" || name == "startWithin") && !limited { // likewise
			req.StartWithin, req.StartBy, limited = 0, time.Time{}, true
		}
		reason := field.decode(value)
		if reason == "" && name == "maxAttempts" && req.MaxAttempts < 1 { // the store would read 0 as the default
			return fmt.Sprintf("must be 1 or more, not %d", req.MaxAttempts)
		}
		return reason
	})
	if err != nil {
		return store.Request{}, err
	}
	req.Queue = cmp.Or(req.Queue, base.Queue)
	if err := req.Validate(); err != nil {
		return store.Request{}, err
	}
	return req, nil
}

// AdapterParams lists what a sender of fixed bodies can say in its URL.
func AdapterParams() (params []Param) {
	for _, f := range RequestFields {
		if f.AdapterDoc != "" {
			params = append(params, Param{f.Name, f.in(new(store.Request)).Kind(), f.AdapterDoc})
		}
	}
	return params
}

// ParseAdapterParams returns the request that an adapter starts from. It lacks only what a message gives.
func ParseAdapterParams(values Values) (store.Request, error) {
	req := store.Request{Queue: defaults.Queue, Cooldown: defaults.AdapterCooldown}
	for _, f := range RequestFields {
		if f.AdapterDoc == "" {
			continue
		}
		if err := values.Read(f.Name, f.in(&req)); err != nil {
			return req, err
		}
	}
	return req, ValidateDefaults(req)
}

// ValidateDefaults is Validate for a request that only gives defaults to others, which
// may bring the fingerprint, the time and the dependencies that its rules need.
func ValidateDefaults(base store.Request) error {
	base.OncePerIncident, base.RunAgain, base.AfterFailure = false, false, false
	return base.Validate()
}
