// Package submission reads the JSON form of a [store.Request], so that the
// command line and the gateway accept and refuse the same things.
package wire

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/signal-spindle/spindle/store"
)

// A Submission is the JSON form of a request. A nil field was absent or null.
type Submission struct {
	Queue       string          `json:"queue,omitempty" doc:"Up to 128 of A-Z a-z 0-9 . _ -. The default is \"default\"."`
	Payload     json.RawMessage `json:"payload,omitempty" doc:"Any JSON, up to 1 MiB and 100 levels deep."`
	Fingerprint *string         `json:"fingerprint,omitempty" doc:"Submissions with the same queue, target and fingerprint are counted in one active signal. Up to 512 bytes."`
	Target      *string         `json:"target,omitempty" doc:"Signals of one queue with the same target never spin at once. Up to 512 bytes."`
	Priority    *int            `json:"priority,omitempty" doc:"From -100 to 100. Higher goes first."`
	Delay       *store.Duration `json:"delay,omitempty" doc:"Puts the work off, such as \"90s\"."`
	RunAt       *time.Time      `json:"runAt,omitempty" doc:"Replaces delay."`
	MaxAttempts *int            `json:"maxAttempts,omitempty" doc:"How many spins may fail. The default is 5."`
	AtMostOnce  *bool           `json:"atMostOnce,omitempty" doc:"Forbids a second spin, unless an operator asks for one."`
	Cooldown    *store.Duration `json:"cooldown,omitempty" doc:"Keeps the fingerprint held for this long after a success."`
	OccurredAt  *time.Time      `json:"occurredAt,omitempty" doc:"When the incident began. A newer one cuts a cooldown short."`
}

// Decode reads one JSON object into a valid request. What the record leaves out
// comes from defaults. Every error is a [*store.InvalidError].
func Decode(record []byte, defaults store.Request) (store.Request, error) {
	var s Submission
	if err := Unmarshal(record, "submission", &s); err != nil {
		return store.Request{}, err
	}
	// The store would read 0 as "the default", which is not what was written.
	if s.MaxAttempts != nil && *s.MaxAttempts < 1 {
		return store.Request{}, invalid("maxAttempts", "must be 1 or more, not %d", *s.MaxAttempts)
	}
	req := s.over(defaults)
	if err := req.Validate(); err != nil {
		return store.Request{}, err
	}
	return req, nil
}

func (s *Submission) over(req store.Request) store.Request {
	req.Queue = cmp.Or(s.Queue, req.Queue)
	if s.Payload != nil {
		req.Payload = s.Payload
	}
	if s.Delay != nil || s.RunAt != nil { // two ways to say one thing
		req.Delay, req.RunAt = 0, time.Time{}
	}
	override(&req.Fingerprint, s.Fingerprint)
	override(&req.Target, s.Target)
	override(&req.Priority, s.Priority)
	override(&req.Delay, (*time.Duration)(s.Delay))
	override(&req.RunAt, s.RunAt)
	override(&req.MaxAttempts, s.MaxAttempts)
	override(&req.AtMostOnce, s.AtMostOnce)
	override(&req.Cooldown, (*time.Duration)(s.Cooldown))
	override(&req.OccurredAt, s.OccurredAt)
	return req
}

func override[T any](field, given *T) {
	if given != nil {
		*field = *given
	}
}

func invalid(field, format string, args ...any) error {
	return &store.InvalidError{Field: field, Reason: fmt.Sprintf(format, args...)}
}
