package console

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// filterFields are the HTTP API's, and id.
var filterFields = []string{"id", "queue", "phase", "worker", "fingerprint", "target", "error", "since", "reclaimed", "review"}

// A selection is a filter, together with the form's fields that spell it.
type selection struct {
	store.Filter
	fields url.Values // only those that have a value
}

// parseSelection refuses any field that is neither a filter nor one of others: a
// mistyped filter would select too much. With an error it still returns the
// fields, for the form to show again.
func parseSelection(form url.Values, now time.Time, others ...string) (s selection, err error) {
	s.fields = url.Values{}
	for _, name := range filterFields {
		for _, value := range form[name] {
			if value != "" {
				s.fields.Add(name, value)
			}
		}
	}
	if err := checkFields(form, slices.Concat(filterFields, others)); err != nil {
		return s, err
	}
	for name, values := range s.fields {
		if len(values) > 1 && name != "id" && name != "phase" {
			return s, invalid(name, "is given twice")
		}
	}

	s.Queue, s.Worker, s.Error = s.Field("queue"), s.Field("worker"), s.Field("error")
	s.Fingerprint, s.Target, s.IDs = s.Field("fingerprint"), s.Field("target"), s.items("id")
	if s.fields.Has("id") && len(s.IDs) == 0 {
		return s, invalid("id", "is blank")
	}
	if s.fields.Has("phase") && len(s.items("phase")) == 0 {
		return s, invalid("phase", "is blank")
	}
	for _, name := range s.items("phase") {
		phase, err := store.ParsePhase(name)
		if err != nil {
			return s, err
		}
		s.Phases = append(s.Phases, phase)
	}
	for name, flag := range map[string]*bool{"reclaimed": &s.Reclaimed, "review": &s.Review} {
		if *flag, err = strconv.ParseBool(s.Field(name)); err != nil && s.fields.Has(name) {
			return s, invalid(name, "must be true or false, not %.40q", s.Field(name))
		}
		if !*flag {
			s.fields.Del(name)
		}
	}
	if s.Since, err = parseMoment("since", s.Field("since"), now); err != nil {
		return s, err
	}
	return s, s.Validate()
}

func checkFields(form url.Values, known []string) error {
	for _, name := range slices.Sorted(maps.Keys(form)) {
		if !slices.Contains(known, name) {
			return wire.Unknown(name, "parameter", known)
		}
	}
	return nil
}

// parseMoment reads a time, or how long ago it was.
func parseMoment(field, value string, now time.Time) (time.Time, error) {
	if value == "" {
		return time.Time{}, nil
	}
	value = strings.TrimSpace(value)
	if ago, err := time.ParseDuration(value); err == nil && ago >= 0 {
		return now.Add(-ago), nil
	}
	if t, err := wire.ParseTime(value); err == nil && !t.IsZero() {
		return t, nil
	}
	return time.Time{}, invalid(field, "must be a duration such as 1h, or an RFC 3339 time, not %.40q", value)
}

// items reads a field that is repeated, or has commas between its values.
func (s selection) items(name string) []string {
	return strings.Fields(strings.ReplaceAll(s.Field(name), ",", " "))
}

func (s selection) Field(name string) string { return strings.Join(s.fields[name], ",") }

func (s selection) Has(phase store.Phase) bool { return slices.Contains(s.Phases, phase) }

func (s selection) Empty() bool { return len(s.fields) == 0 }

// At returns the address of the selection at path.
func (s selection) At(path string) string { return withQuery(path, s.fields) }

// A term is one condition of a selection.
type term struct{ Name, Value string }

func (s selection) terms() (terms []term) {
	for _, name := range filterFields {
		if s.fields.Has(name) {
			terms = append(terms, term{name, s.Field(name)})
		}
	}
	return terms
}
