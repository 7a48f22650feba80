package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"

	"github.com/agnivade/levenshtein"
)

// Unmarshal reads one JSON object into a struct whose fields all have JSON tags.
// Unlike encoding/json, it refuses whatever it would have to drop or guess at: an
// unknown or repeated field, and a string that is not Unicode. Every error is a
// [*store.InvalidError], which calls the object as a whole what.
func Unmarshal[T any](data []byte, what string, into *T) error {
	object := reflect.ValueOf(into).Elem()
	names := namesOf(object.Type())
	seen := make([]bool, len(names))

	decoder := json.NewDecoder(bytes.NewReader(data))
	if open, err := decoder.Token(); err != nil || open != json.Delim('{') {
		return invalid(what, "must be a JSON object, in braces")
	}
	for decoder.More() {
		token, err := decoder.Token()
		key, ok := token.(string)
		if !ok {
			return Malformed(what, err)
		}
		i := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, key) })
		var value json.RawMessage
		switch err := decoder.Decode(&value); {
		case err != nil:
			return Malformed(what, err)
		case i < 0:
			return Unknown(key, "field", names)
		case seen[i]:
			return invalid(names[i], "is given twice")
		}
		seen[i] = true
		if reason := assign(object.Field(i), value); reason != "" {
			return invalid(names[i], "%s", reason)
		}
	}
	if _, err := decoder.Token(); err != nil {
		return Malformed(what, err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return invalid(what, "has more text after its closing brace: it must be one JSON value")
	}
	return nil
}

var fieldNames sync.Map // reflect.Type to []string

func namesOf(object reflect.Type) []string {
	if names, ok := fieldNames.Load(object); ok {
		return names.([]string)
	}
	var names []string
	for field := range object.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		names = append(names, name)
	}
	fieldNames.Store(object, names)
	return names
}

// Malformed is the [*store.InvalidError] for a syntax error of encoding/json.
func Malformed(what string, err error) error {
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return invalid(what, "is not valid JSON: it ends too soon")
	case strings.Contains(fmt.Sprint(err), "exceeded max depth"):
		return invalid(what, "is nested too deeply: the limit of a payload is 100 levels")
	}
	return invalid(what, "is not valid JSON: %v", err)
}

// Unknown is the [*store.InvalidError] for a name that is none of the known ones.
// kind says what they are names of, such as "field".
func Unknown(name, kind string, known []string) error {
	if len(name) > 40 || name == "" || strings.ContainsFunc(name, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) || r == unicode.ReplacementChar }) {
		name = fmt.Sprintf("%.40q", name)
	}
	bare := strings.ToLower(strings.NewReplacer("_", "", "-", "", " ", "", `"`, "").Replace(name))
	for _, candidate := range known {
		if levenshtein.ComputeDistance(bare, strings.ToLower(candidate)) <= min(2, len(candidate)/3) {
			return invalid(name, "is not a known %s: did you mean %s?", kind, strconv.Quote(candidate))
		}
	}
	switch {
	case len(known) == 0:
		return invalid(name, "is not a known %s: none is taken here", kind)
	case slices.Contains(known, "payload"):
		return invalid(name, `is not a known %s: put your own data under "payload"`, kind)
	}
	return invalid(name, "is not a known %s: use %s", kind, strings.Join(known, ", "))
}
