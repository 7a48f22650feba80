package wire

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store"
)

// A FilterField is one way to select signals.
type FilterField struct {
	Spelling
	// Placeholder is an example, for an empty box of the console's form.
	Placeholder string

	in func(*store.Filter) filterValue
}

// A filterValue can also be written out, as text that parses to the same.
type filterValue interface {
	Value
	// format returns "" for a value that is not set.
	format() string
}

// FilterFields lists the filters, in the order of the console's form.
var FilterFields = []FilterField{
	{
		Spelling: Spelling{Name: "queue", Label: "Queue", Shorthand: "q", Usage: "only this `QUEUE`", Doc: "Only this queue."},
		in:       func(f *store.Filter) filterValue { return (*Text)(&f.Queue) },
	}, {
		Spelling: Spelling{Name: "phase", Usage: "only these `PHASES`, such as failed,timeout", Doc: "Only these phases, in any letter case."},
		in:       func(f *store.Filter) filterValue { return (*phases)(&f.Phases) },
	}, {
		Spelling: Spelling{
			Name: "worker", Label: "Worker", Usage: "only those that this `WORKER` holds or held",
			Doc: "Only signals that this worker has claimed, now or earlier.",
		},
		in: func(f *store.Filter) filterValue { return (*Text)(&f.Worker) },
	}, {
		Spelling: Spelling{Name: "fingerprint", Label: "Fingerprint", Usage: "only with this whole `FINGERPRINT`", Doc: "Compared whole."},
		in:       func(f *store.Filter) filterValue { return (*Text)(&f.Fingerprint) },
	}, {
		Spelling: Spelling{Name: "target", Label: "Target", Usage: "only with this whole `TARGET`", Doc: "Compared whole."},
		in:       func(f *store.Filter) filterValue { return (*Text)(&f.Target) },
	}, {
		Spelling: Spelling{Name: "group", Label: "Group", Usage: "only in this whole `GROUP`", Doc: "Compared whole."},
		in:       func(f *store.Filter) filterValue { return (*Text)(&f.Group) },
	}, {
		Spelling: Spelling{
			Name: "schedule", Label: "Schedule", Usage: "only those that this `SCHEDULE` made", Doc: "Only signals that this schedule made.",
		},
		in: func(f *store.Filter) filterValue { return (*Text)(&f.Schedule) },
	}, {
		Spelling: Spelling{
			Name: "error", Label: "Error contains", Usage: "only with this `TEXT`, in any letter case, in an error",
			Doc: "Text in an error of the history, in any letter case.",
		},
		in: func(f *store.Filter) filterValue { return (*Text)(&f.Error) },
	}, {
		Spelling: Spelling{
			Name: "since", Label: "Created since", Usage: "only those created since `WHEN`: a duration such as 2h, or RFC 3339",
			Doc: "Created since an RFC 3339 time, or within a duration such as 1h.",
		},
		Placeholder: "such as 1h",
		in:          func(f *store.Filter) filterValue { return (*moment)(&f.Since) },
	}, {
		Spelling: Spelling{
			Name: "stranded", Label: "Stranded since", Usage: "only those that a reclaim left Timeout or Blocked since `WHEN`",
			Doc: "Left Timeout or Blocked by a reclaim, since a time or within a duration.",
		},
		Placeholder: "such as 1h",
		in:          func(f *store.Filter) filterValue { return (*setMoment)(&f.StrandedSince) },
	}, {
		Spelling: Spelling{Name: "id", Label: "Id", Usage: "only the signals with these `IDS`", Doc: "Only these signals."},
		in:       func(f *store.Filter) filterValue { return (*ids)(&f.IDs) },
	}, {
		Spelling: Spelling{
			Name: "reclaimed", Label: "Reclaimed", Usage: "only those that were reclaimed",
			Doc: "Only signals with a reclaim in their history.",
		},
		in: func(f *store.Filter) filterValue { return (*Bool)(&f.Reclaimed) },
	}, {
		Spelling: Spelling{
			Name: "review", Label: "In review", Usage: "only those that await review",
			Doc: "Only signals that await an operator's decision.",
		},
		in: func(f *store.Filter) filterValue { return (*Bool)(&f.Review) },
	}, {
		Spelling: Spelling{
			Name: "awaitingApproval", Label: "Awaiting approval", Usage: "only those that await approval",
			Doc: "Only signals that await approval.",
		},
		in: func(f *store.Filter) filterValue { return (*Bool)(&f.AwaitingApproval) },
	},
}

// Param describes f as a URL has it.
func (f FilterField) Param() Param { return Param{f.Name, f.in(new(store.Filter)).Kind(), f.Doc} }

// FilterParams returns every filter as a parameter, followed by others.
func FilterParams(others ...Param) []Param {
	return append(seq.Map(FilterFields, FilterField.Param), others...)
}

// ParseFilter reads a valid filter from values, and ignores their other names. A
// duration, where a time is wanted, counts back from now. With an error it still
// returns all that it could read, for a form to show again.
func ParseFilter(values Values, now time.Time) (filter store.Filter, err error) {
	for _, f := range FilterFields {
		if values[f.Name] != "" {
			err = cmp.Or(err, parseAt(f.Name, f.in(&filter), values[f.Name], now))
		}
	}
	return filter, cmp.Or(err, filter.Validate())
}

// ParseSelection is ParseFilter for an action. It refuses a list that was given but
// has no items, which would silently widen what is changed.
func ParseSelection(values Values, now time.Time) (store.Filter, error) {
	for _, f := range FilterFields {
		if values[f.Name] != "" && f.Param().Kind == KindList && len(items(values[f.Name])) == 0 {
			return store.Filter{}, invalid(f.Name, "is blank")
		}
	}
	return ParseFilter(values, now)
}

// FormatFilter is the inverse of [ParseFilter]. Its times are absolute, so they mean the same later.
func FormatFilter(filter store.Filter) Values {
	values := Values{}
	for _, f := range FilterFields {
		if text := f.in(&filter).format(); text != "" {
			values[f.Name] = text
		}
	}
	return values
}

func (v *Text) format() string { return string(*v) }
func (v *Bool) format() string { return showIf(bool(*v), "true") }

// items splits a list at commas and spaces. The items may be quoted, as in CSV.
func items(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == '"' || unicode.IsSpace(r) })
}

type phases []store.Phase

func (*phases) Kind() Kind { return KindList }

func (v *phases) parse(text string, _ time.Time) string {
	for _, name := range items(text) {
		phase, err := store.ParsePhase(name)
		if err != nil {
			return fmt.Sprint("one of ", store.Phases())
		}
		*v = append(*v, phase)
	}
	return ""
}

func (v *phases) format() string {
	return strings.Join(seq.Map(*v, func(phase store.Phase) string { return string(phase) }), ",")
}

type ids []string

func (*ids) Kind() Kind       { return KindList }
func (v *ids) format() string { return strings.Join(*v, ",") }

func (v *ids) parse(text string, _ time.Time) string {
	*v = items(text)
	return showIf(len(*v) == 0, "one or more ids")
}

// A moment is a time, or how long ago it was.
type moment time.Time

func (*moment) Kind() Kind { return KindString }

func (v *moment) parse(text string, now time.Time) string {
	text = strings.TrimSpace(text)
	if ago, err := ParseDuration(text); err == nil && ago >= 0 {
		*v = moment(now.Add(-ago))
		return ""
	}
	if i := strings.LastIndexByte(text, ' '); i > len(time.DateOnly) {
		text = text[:i] + "+" + text[i+1:] // in a URL, a zone's + is seldom escaped
	}
	return parseInto((*time.Time)(v), ParseTime, text, "a duration such as 90m or 48h, or an RFC 3339 time such as 2030-01-02T15:04:05Z")
}

func (v *moment) format() string {
	return showIf(!time.Time(*v).IsZero(), time.Time(*v).UTC().Format(time.RFC3339Nano))
}

// A setMoment refuses the zero time, which would drop a condition that is about more than time.
type setMoment moment

func (*setMoment) Kind() Kind       { return KindString }
func (v *setMoment) format() string { return (*moment)(v).format() }

func (v *setMoment) parse(text string, now time.Time) string {
	want := (*moment)(v).parse(text, now)
	return cmp.Or(want, showIf(time.Time(*v).IsZero(), "later than the start of the year 1"))
}
