package wire

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/signal-spindle/spindle/internal/seq"
)

// A Param is a name that a URL or a form may have.
type Param struct {
	Name string
	Kind Kind
	// Doc describes it in the OpenAPI document.
	Doc string
}

// Values has the text of each parameter that is not empty, by its proper name.
// The items of a list have commas between them.
type Values map[string]string

// betweenPairs joins the pairs of a parameter, since it is the one character that no label has.
const betweenPairs = "\x00"

// ParseQuery reads a URL's query or a form's body. Names may be in any letter case,
// and a boolean with no value is true. It refuses what [url.Values] would silently
// drop, because a mistyped filter would select too much and a mistyped queue send
// work astray. With an error it still returns all that it could read.
func ParseQuery(raw string, params []Param) (values Values, err error) {
	values = Values{}
	for pair := range strings.SplitSeq(raw, "&") {
		if pair != "" {
			err = cmp.Or(err, values.addPair(pair, params))
		}
	}
	return values, err
}

func (v Values) addPair(pair string, params []Param) error {
	rawName, rawValue, assigned := strings.Cut(pair, "=")
	name, nameErr := url.QueryUnescape(rawName)
	value, valueErr := url.QueryUnescape(rawValue)
	if err := cmp.Or(nameErr, valueErr); err != nil {
		return invalid("query", "is malformed: %v", err)
	}
	i := slices.IndexFunc(params, func(p Param) bool { return strings.EqualFold(p.Name, name) })
	if i < 0 {
		return Unknown(name, "parameter", seq.Map(params, func(p Param) string { return p.Name }))
	}
	if params[i].Kind == KindBoolean && !assigned {
		value = "true"
	}
	return v.Add(params[i], value)
}

// Add takes one more value for p. Only a list, or pairs, may have several.
func (v Values) Add(p Param, value string) error {
	switch earlier := v[p.Name]; {
	case value == "", p.Kind == KindBoolean && value == earlier:
	case p.Kind == KindPairs && strings.Contains(value, betweenPairs):
		return invalid(p.Name, "must not contain a NUL character")
	case earlier == "":
		v[p.Name] = value
	case p.Kind == KindList:
		v[p.Name] += "," + value
	case p.Kind == KindPairs:
		v[p.Name] += betweenPairs + value
	default:
		return invalid(p.Name, "is given twice, but can be given only once")
	}
	return nil
}

// Read parses the parameter with this name, if it was given.
func (v Values) Read(name string, into Value) error {
	if v[name] == "" {
		return nil
	}
	return Parse(name, into, v[name])
}

// List returns the items of a list, without the space around them.
func (v Values) List(name string) (items []string) {
	for item := range strings.SplitSeq(v[name], ",") {
		if trimmed := strings.TrimSpace(item); trimmed != "" {
			items = append(items, trimmed)
		}
	}
	return items
}

// Pairs returns each NAME=VALUE of a parameter of [KindPairs].
func (v Values) Pairs(name string) []string {
	if v[name] == "" {
		return nil
	}
	return strings.Split(v[name], betweenPairs)
}

// At returns path with v as its query.
func (v Values) At(path string) string {
	query := url.Values{}
	for name, value := range v {
		query.Set(name, value)
		if name == labelParam {
			query[name] = v.Pairs(name)
		}
	}
	return strings.TrimSuffix(path+"?"+query.Encode(), "?")
}
