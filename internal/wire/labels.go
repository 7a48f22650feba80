package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/store"
)

// Labels are a JSON object of strings or, as text, one NAME=VALUE at a time. Reading
// adds to those that are there, in a new map, since requests may share the old one.
type Labels store.Labels

// Kind implements [Value].
func (*Labels) Kind() Kind { return KindObject }

func (v *Labels) parse(text string, _ time.Time) string {
	name, value, paired := strings.Cut(text, "=")
	if !paired || name == "" {
		return "NAME=VALUE"
	}
	if _, repeated := (*v)[name]; repeated {
		return "a label whose name has not been given yet"
	}
	v.add(Labels{name: value})
	return ""
}

func (v *Labels) decode(object json.RawMessage) string {
	if object[0] != '{' {
		return `must be an object of strings, such as {"team": "db"}, not ` + describe(object)
	}
	// The object is valid JSON, so the decoder cannot fail.
	given, members := Labels{}, json.NewDecoder(bytes.NewReader(object))
	_, _ = members.Token()
	for members.More() {
		start := members.InputOffset()
		token, _ := members.Token()
		name, _ := token.(string)
		var raw json.RawMessage
		_ = members.Decode(&raw)

		switch _, repeated := given[name]; {
		case !IsUnicode(object[start:members.InputOffset()]):
			return fmt.Sprintf("is not valid UTF-8, or has half of a surrogate pair, at %.40q", name)
		case repeated:
			return fmt.Sprintf("has the name %.40q twice", name)
		case raw[0] != '"':
			return fmt.Sprintf("must have a string for %.40q, not %s", name, describe(raw))
		case len(given) == store.MaxLabels:
			return fmt.Sprintf("has more than the limit of %d pairs", store.MaxLabels)
		}
		var value string
		_ = json.Unmarshal(raw, &value)
		given[name] = value
	}
	v.add(given)
	return ""
}

func (v *Labels) add(more Labels) {
	if len(more) == 0 {
		return
	}
	all := make(Labels, len(*v)+len(more))
	maps.Copy(all, *v)
	maps.Copy(all, more)
	*v = all
}
