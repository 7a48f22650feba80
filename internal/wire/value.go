package wire

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/signal-spindle/spindle/store"
)

// Prose is a string that only people read. Unlike a name, it is worth more with
// a broken character replaced than refused.
type Prose string

// assign sets field to a valid JSON value, or says why it cannot.
func assign(field reflect.Value, value json.RawMessage) (reason string) {
	if raw, ok := field.Addr().Interface().(*json.RawMessage); ok {
		*raw = value
		return ""
	}
	if string(value) == "null" {
		return ""
	}
	if field.Kind() == reflect.Pointer {
		field.Set(reflect.New(field.Type().Elem()))
		field = field.Elem()
	}

	into, want := field.Addr().Interface(), "a string"
	switch into := into.(type) {
	case *int:
		// Many languages write every number as a float, so 5.0 is 5.
		n, err := strconv.ParseFloat(string(value), 64)
		if err != nil || n != math.Trunc(n) {
			return "must be a whole number, not " + describe(value)
		}
		if math.Abs(n) > math.MaxInt32 {
			return "is out of range: " + describe(value)
		}
		*into = int(n)
		return ""
	case *string:
		if value[0] == '"' && !IsUnicode(value) {
			return "is not valid UTF-8, or has half of a surrogate pair"
		}
	case *bool:
		want = "true or false"
	case *store.Duration:
		want = `a duration with a unit, in a string such as "90s" or "1h30m"`
	case *time.Time:
		var text string
		_ = json.Unmarshal(value, &text) // what is not a string is no time either
		var err error
		if *into, err = ParseTime(text); err != nil {
			return `must be an RFC 3339 time with a zone, such as "2030-01-02T15:04:05Z", not ` + describe(value)
		}
		return ""
	}
	if json.Unmarshal(value, into) != nil {
		return "must be " + want + ", not " + describe(value)
	}
	return ""
}

// ParseTime reads RFC 3339, and the two departures from it that other languages
// print by default: a space for the T, and no colon in the zone. It never guesses a zone.
func ParseTime(text string) (time.Time, error) {
	if date := len(time.DateOnly); len(text) > date && text[date] == ' ' {
		text = text[:date] + "T" + text[date+1:]
	}
	if t, err := time.Parse("2006-01-02T15:04:05Z0700", text); err == nil {
		return t, nil
	}
	return time.Parse(time.RFC3339, text)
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
			if i += 6; utf16.DecodeRune(unit, escapeAt(i)) == unicode.ReplacementChar {
				return false
			}
		}
		i++ // what is escaped may be a backslash
	}
	return utf8.Valid(text)
}
