package gateway

import (
	"cmp"
	"encoding/json"
	"errors"
	"reflect"
	"time"

	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// adapterCooldown absorbs a sender's replays of an incident that was just mended.
const adapterCooldown = 5 * time.Minute

var adapterParams = []param{
	{"queue", text, `The default is "default".`},
	{"priority", integer, "From -100 to 100. Higher goes first."},
	{"atMostOnce", boolean, "Forbids a second spin, unless an operator asks for one."},
	{"cooldown", text, "How long a success absorbs replays. The default is 5m."},
}

// adapterDefaults reads what a sender of fixed bodies can say only in its URL.
func adapterDefaults(q *query) (store.Request, error) {
	req := store.Request{
		Queue: cmp.Or(q.text("queue"), defaultQueue), Priority: q.integer("priority"),
		AtMostOnce: q.boolean("atMostOnce"), Cooldown: q.duration("cooldown", adapterCooldown),
	}
	return req, cmp.Or(q.err, req.Validate())
}

// unmarshalForeign reads another system's object, which may gain fields at any time.
func unmarshalForeign[T any](data []byte, what string, into *T) error {
	err := json.Unmarshal(data, into)
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		want := "a string"
		if mistyped.Type.Kind() != reflect.String {
			want = "an object"
		}
		return invalid(cmp.Or(mistyped.Field, what), "has a JSON %s where %s belongs", mistyped.Value, want)
	}
	if err != nil {
		return wire.Malformed(what, err)
	}
	return nil
}

// An exact is a string that goes into a fingerprint or target, and so must not be repaired.
type exact string

func (e *exact) UnmarshalJSON(data []byte) error {
	if data[0] == '"' && !wire.IsUnicode(data) {
		return &json.UnmarshalTypeError{Value: "string with broken Unicode", Type: reflect.TypeFor[string]()}
	}
	return json.Unmarshal(data, (*string)(e))
}
