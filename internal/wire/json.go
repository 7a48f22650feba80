package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"

	"github.com/signal-spindle/spindle/store"
)

// Unmarshal reads one JSON object into a struct whose fields all have JSON tags.
// Unlike encoding/json, it refuses whatever it would have to drop or guess at: an
// unknown or repeated field, and a string that is not Unicode. Every error is a
// [*store.InvalidError], in which what names the object as a whole.
func Unmarshal[T any](data []byte, what string, into *T) error {
	return readStruct(data, what, reflect.ValueOf(into).Elem())
}

func readStruct(data []byte, what string, object reflect.Value) error {
	return readObject(data, what, namesOf(object.Type()), func(i int, value json.RawMessage) string {
		if string(value) == "null" {
			return ""
		}
		return decodeField(object.Field(i), value)
	})
}

// decodeField is [jsonValue.decode] for a struct's field. It panics for a type that it cannot read.
func decodeField(field reflect.Value, value json.RawMessage) (reason string) {
	if field.Kind() == reflect.Pointer {
		field.Set(reflect.New(field.Type().Elem()))
		field = field.Elem()
	}
	switch pointer := field.Addr().Interface().(type) {
	case jsonValue:
		return pointer.decode(value)
	case *string:
		return (*Text)(pointer).decode(value)
	case *int:
		return (*Int)(pointer).decode(value)
	case *int64:
		return decodeCount(pointer, value)
	case *bool:
		return (*Bool)(pointer).decode(value)
	case *store.Duration:
		return (*Duration)(pointer).decode(value)
	case *json.RawMessage:
		return (*JSON)(pointer).decode(value)
	case *[]string:
		if !IsUnicode(value) {
			return "is not valid UTF-8, or has half of a surrogate pair"
		}
		return decodeInto(pointer, value, "an array of strings")
	}
	if err := readStruct(value, "it", field); err != nil {
		return "is refused: " + err.Error()
	}
	return ""
}

// decodeCount reads a whole number that may be too large for an [Int], such as one of bytes.
func decodeCount(into *int64, value json.RawMessage) (reason string) {
	if json.Unmarshal(value, into) == nil {
		return ""
	}
	n, err := strconv.ParseFloat(string(value), 64) // as for an Int, 5.0 is 5
	switch {
	case err != nil || n != math.Trunc(n):
		return "must be a whole number, not " + describe(value)
	case math.Abs(n) >= math.MaxInt64:
		return "is out of range: " + describe(value)
	}
	*into = int64(n)
	return ""
}

// readObject passes each member of a JSON object to decode, with the index of its name among names.
func readObject(data []byte, what string, names []string, decode func(i int, value json.RawMessage) (reason string)) error {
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
		if reason := decode(i, value); reason != "" {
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
	for _, candidate := range known {
		if resembles(name, candidate) {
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

// resembles reports whether name is candidate, or a slip for it.
func resembles(name, candidate string) bool {
	bare := strings.ToLower(strings.NewReplacer("_", "", "-", "", " ", "", `"`, "").Replace(name))
	return levenshtein.ComputeDistance(bare, strings.ToLower(candidate)) <= min(2, len(candidate)/3)
}

// UnmarshalMeant is [Unmarshal] for a body that was once ignored, and so may hold anything.
// It passes over whatever does not seem to be meant for one of the struct's fields.
func UnmarshalMeant[T any](data []byte, what string, into *T) error {
	meant := func(text string) bool {
		return slices.ContainsFunc(namesOf(reflect.TypeFor[T]()), func(name string) bool {
			return strings.Contains(strings.ToLower(text), strings.ToLower(name)) || len(text) < 2*len(name) && resembles(text, name)
		})
	}
	var members map[string]json.RawMessage
	if json.Unmarshal(data, &members) != nil && meant(string(data)) {
		return Unmarshal(data, what, into)
	}
	maps.DeleteFunc(members, func(name string, _ json.RawMessage) bool { return !meant(name) })
	if len(members) == 0 {
		return nil
	}
	data, _ = json.Marshal(members) // they were read as JSON
	return Unmarshal(data, what, into)
}

// describe shows a JSON value in a message, briefly and without control characters.
func describe(value json.RawMessage) string {
	switch value[0] {
	case '{':
		return "an object"
	case '[':
		return "an array"
	case '"':
		var text string
		_ = json.Unmarshal(value, &text) // it is a valid string
		return fmt.Sprintf("the string %.40q", text)
	}
	return string(value[:min(len(value), 40)])
}

// IsUnicode reports whether encoding/json would read the strings of a valid JSON
// text without replacing anything by U+FFFD, which can make two names one.
func IsUnicode(text []byte) bool {
	escapeAt := func(i int) rune {
		if i+6 > len(text) || text[i] != '\\' || text[i+1] != 'u' {
			return 0
		}
		unit, _ := strconv.ParseUint(string(text[i+2:i+6]), 16, 16)
		return rune(unit)
	}
	for i := 0; i < len(text); i++ {
		if text[i] != '\\' {
			continue
		}
		if unit := escapeAt(i); utf16.IsSurrogate(unit) {
			i += 6
			if utf16.DecodeRune(unit, escapeAt(i)) == unicode.ReplacementChar {
				return false
			}
		}
		i++ // what is escaped may be a backslash
	}
	return utf8.Valid(text)
}
