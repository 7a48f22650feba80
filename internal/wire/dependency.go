package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/store"
)

// Names are ids or refs: a JSON array of strings or, as text, one at a time. An array replaces those that are there.
type Names []string

// Kind implements [Value].
func (*Names) Kind() Kind { return KindList }

func (v *Names) parse(text string, _ time.Time) string {
	*v = append(slices.Clip(*v), text)
	return ""
}

func (v *Names) decode(array json.RawMessage) string {
	if array[0] != '[' {
		return "must be an array of ids or refs, in brackets, not " + describe(array)
	}
	// The array is valid JSON, so the decoder cannot fail.
	elements := json.NewDecoder(bytes.NewReader(array))
	_, _ = elements.Token()
	var names Names
	for elements.More() {
		var raw json.RawMessage
		_ = elements.Decode(&raw)
		switch {
		case len(names) == store.MaxAfter:
			return fmt.Sprintf("has more than the limit of %d ids and refs", store.MaxAfter)
		case raw[0] != '"':
			return "must have only strings, not " + describe(raw)
		}
		var name Text
		if reason := name.decode(raw); reason != "" {
			return reason
		}
		names = append(names, string(name))
	}
	*v = names
	return ""
}

// Submissions is a JSON array of them that has not been read yet.
type Submissions json.RawMessage

// Kind implements [Value].
func (*Submissions) Kind() Kind { return KindList }

func (*Submissions) parse(string, time.Time) string { return "an array in a JSON body" }

func (v *Submissions) decode(array json.RawMessage) string {
	if array[0] != '[' {
		return "must be an array of submissions, in brackets, not " + describe(array)
	}
	*v = Submissions(array)
	return ""
}

// A Load is what some requests weigh against the limits of a batch that is stored whole. A front
// end keeps one so that it can stop reading requests which the store is sure to refuse.
type Load struct{ requests, dependencies, payloadBytes int }

// Add counts r. Past a limit it says which, as in "more than 25000 signals".
func (l *Load) Add(r store.Request) (excess string) {
	l.requests, l.dependencies, l.payloadBytes = l.requests+1, l.dependencies+len(r.After), l.payloadBytes+len(r.Payload)
	switch {
	case l.requests > store.MaxWholeRequests:
		return fmt.Sprintf("more than %d signals", store.MaxWholeRequests)
	case l.dependencies > store.MaxWholeDependencies:
		return fmt.Sprintf("more than %d dependencies", store.MaxWholeDependencies)
	case l.payloadBytes > store.MaxWholeBytes:
		return fmt.Sprintf("more than %d MiB of payloads", store.MaxWholeBytes>>20)
	}
	return ""
}

// awaitedDependencies gives the unfinished ones, as "3 of 10 dependencies".
func awaitedDependencies(d store.Dependencies) string {
	if d.Total == 1 {
		return "its dependency"
	}
	return fmt.Sprintf("%d of %d dependencies", d.Unfinished, d.Total)
}

// Dependencies counts those of a signal, as "10 signals: 3 unfinished, 1 failed". It is empty if there are none.
func Dependencies(d store.Dependencies) string {
	counts := showIf(d.Total > 0, text.Count(d.Total, "signal"))
	separator := ": "
	if d.Unfinished > 0 {
		counts, separator = fmt.Sprint(counts, separator, d.Unfinished, " unfinished"), ", "
	}
	if d.Failed > 0 {
		counts = fmt.Sprint(counts, separator, d.Failed, " failed")
	}
	return counts
}

// Cancellation is [WhyCancelled] for s, and names the signal that was the cause, if one was.
func Cancellation(s store.Signal) string {
	if s.CancelCause == "" {
		return WhyCancelled(s.CancelReason)
	}
	return "it depends on " + s.CancelCause + ", which did not complete"
}
