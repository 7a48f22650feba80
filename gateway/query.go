package gateway

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/internal/wire"
)

// A param is a query parameter that a route takes.
type param struct {
	name string
	kind kind
	doc  string
}

// A kind is the JSON Schema type of a param.
type kind string

const (
	text    kind = "string"
	integer kind = "integer"
	boolean kind = "boolean"
	list    kind = "array" // of strings: repeated, or with commas between
)

// A query holds the parameters that have a value. Its readers keep their first error in err.
type query struct {
	values map[string]string
	err    error
}

// parseQuery refuses what url.Values would drop in silence: a mistyped filter
// would select too much, and a mistyped queue send work astray.
func parseQuery(raw string, params []param) (query, error) {
	if raw == "" {
		return query{}, nil
	}
	values := map[string]string{}
	for pair := range strings.SplitSeq(raw, "&") {
		if pair == "" {
			continue
		}
		rawName, rawValue, assigned := strings.Cut(pair, "=")
		name, nameErr := url.QueryUnescape(rawName)
		value, valueErr := url.QueryUnescape(rawValue)
		if err := cmp.Or(nameErr, valueErr); err != nil {
			return query{}, invalid("query", "is malformed: %v", err)
		}
		i := slices.IndexFunc(params, func(p param) bool { return strings.EqualFold(p.name, name) })
		if i < 0 {
			return query{}, wire.Unknown(name, "parameter", collect(params, func(p param) string { return p.name }))
		}
		switch p := params[i]; {
		case p.kind == list:
			values[p.name] += "," + value
		case values[p.name] != "":
			return query{}, invalid(p.name, "is given twice")
		case p.kind == boolean && !assigned:
			values[p.name] = "true"
		default:
			values[p.name] = value
		}
	}
	return query{values: values}, nil
}

func (q *query) text(name string) string { return q.values[name] }

func (q *query) list(name string) (items []string) {
	for item := range strings.SplitSeq(q.values[name], ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func (q *query) integer(name string) int {
	return read(q, name, 0, "a whole number", strconv.Atoi)
}

func (q *query) boolean(name string) bool {
	return read(q, name, false, "true or false", strconv.ParseBool)
}

func (q *query) duration(name string, absent time.Duration) time.Duration {
	return read(q, name, absent, "a duration with a unit, such as 90s", time.ParseDuration)
}

// moment reads a time, or how long ago it was.
func (q *query) moment(name string) time.Time {
	return read(q, name, time.Time{}, "an RFC 3339 time, or a duration such as 1h", func(value string) (time.Time, error) {
		if ago, err := time.ParseDuration(value); err == nil && ago >= 0 {
			return time.Now().Add(-ago), nil
		}
		if i := strings.LastIndexByte(value, ' '); i > len(time.DateOnly) {
			value = value[:i] + "+" + value[i+1:] // a zone's + is seldom escaped
		}
		return wire.ParseTime(value)
	})
}

func read[T any](q *query, name string, absent T, want string, parse func(string) (T, error)) T {
	if q.values[name] == "" {
		return absent
	}
	value, err := parse(q.values[name])
	if err != nil {
		q.err = cmp.Or(q.err, invalid(name, "must be %s, not %.40q", want, q.values[name]))
	}
	return value
}

func collect[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
