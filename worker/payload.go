package worker

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
)

// decodePayload reads a typed payload. Its errors name the field that does not fit.
func decodePayload[T any](payload json.RawMessage) (value T, err error) {
	if text := bytes.TrimSpace(payload); len(text) == 0 || string(text) == "null" {
		// encoding/json would leave the zero value, and the handler would act on that.
		if want := reflect.TypeFor[T](); want.Size() > 0 && !slices.Contains([]reflect.Kind{reflect.Map, reflect.Slice, reflect.Interface}, want.Kind()) {
			return value, fmt.Errorf("it is null, where Go wants %v", want)
		}
		return value, nil
	}
	err = json.Unmarshal(payload, &value)
	mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case err == nil:
		return value, nil
	case ok && mistyped.Field == "":
		return value, fmt.Errorf("it is a JSON %s, where Go wants %v", mistyped.Value, mistyped.Type)
	case ok:
		return value, fmt.Errorf("the field %s is a JSON %s, where Go wants %v", mistyped.Field, mistyped.Value, mistyped.Type)
	}
	// A type that reads itself, such as time.Time, does not say where it was.
	var members map[string]json.RawMessage
	_ = json.Unmarshal(payload, &members) // what is no object has no fields to name
	for _, name := range slices.Sorted(maps.Keys(members)) {
		alone, _ := json.Marshal(map[string]json.RawMessage{name: members[name]}) // it was read as JSON
		if own := json.Unmarshal(alone, new(T)); own != nil && own.Error() == err.Error() {
			return value, fmt.Errorf("the field %s: %w", name, err)
		}
	}
	return value, err
}
