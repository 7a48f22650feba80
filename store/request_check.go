package store

import (
	"encoding/json"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"
)

func checkQueue(name string) error {
	forbidden := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '_' && r != '-'
	}
	if name == "" || len(name) > maxQueueBytes || strings.ContainsFunc(name, forbidden) {
		return invalid("queue", "must be 1 to %d of A-Z a-z 0-9 . _ -, not %.40q", maxQueueBytes, name)
	}
	return nil
}

// checkName accepts whatever BSON, JSON and an environment variable can all carry.
func checkName(field, name string) error { return checkText(field, name, maxNameBytes) }

func checkText(field, text string, limit int) error {
	switch {
	case len(text) > limit:
		return invalid(field, "is %d bytes long; the limit is %d", len(text), limit)
	case !utf8.ValidString(text):
		return invalid(field, "is not valid UTF-8")
	case strings.ContainsRune(text, 0):
		return invalid(field, "must not contain a NUL character")
	}
	return nil
}

func checkRequiredName(field, name string) error {
	if name == "" {
		return invalid(field, "is required")
	}
	return checkName(field, name)
}

func checkAfter(names []string) error {
	if len(names) > MaxAfter {
		return invalid("after", "names %d signals; the limit is %d", len(names), MaxAfter)
	}
	for _, name := range names {
		if name == "" {
			return invalid("after", "has an empty id or ref")
		}
		if err := checkName("after", name); err != nil {
			return err
		}
	}
	return nil
}

func checkSpan(field string, d time.Duration) error {
	if d < 0 || d > maxSpan {
		return invalid(field, "must be from 0s to 100 years, not %v", d)
	}
	return nil
}

func checkTime(field string, t time.Time) error {
	if year := t.UTC().Year(); year < 1 || year > 9999 {
		return invalid(field, "must be in the years 1 to 9999")
	}
	return nil
}

// traceparentForm is that of W3C Trace Context. A version after 00 may add fields.
var traceparentForm = regexp.MustCompile(`^([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}(-[!-~]{0,200})?$`)

func checkTraceparent(text string) error {
	if text == "" {
		return nil
	}
	isZero := func(id string) bool { return strings.Trim(id, "0") == "" }
	parts := traceparentForm.FindStringSubmatch(text)
	if parts == nil || parts[1] == "ff" || parts[1] == "00" && parts[4] != "" || isZero(parts[2]) || isZero(parts[3]) {
		return invalid("traceparent", "must be a W3C trace context, 00-TRACEID-SPANID-FLAGS in lower-case hex, not %.60q", text)
	}
	return nil
}

func checkPayload(payload []byte) error {
	if len(payload) == 0 {
		return nil
	}
	return checkJSON("payload", payload, MaxPayloadBytes)
}

// checkJSON takes a limit that is a whole number of KiB.
func checkJSON(field string, text []byte, limit int) error {
	switch {
	case len(text) > limit && limit >= 1<<20:
		return invalid(field, "is %d bytes long; the limit is %d MiB", len(text), limit>>20)
	case len(text) > limit:
		return invalid(field, "is %d bytes long; the limit is %d KiB", len(text), limit>>10)
	case depth(text) > maxPayloadDepth:
		return invalid(field, "is nested more than %d levels deep", maxPayloadDepth)
	case !utf8.Valid(text):
		return invalid(field, "is not valid UTF-8")
	case !json.Valid(text):
		return invalid(field, "is not JSON: %v", json.Unmarshal(text, new(json.RawMessage)))
	}
	return nil
}

// depth returns how deeply the arrays and objects of a JSON text nest.
func depth(text []byte) (deepest int) {
	level, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case c == '[' || c == '{':
			level++
			deepest = max(deepest, level)
		case c == ']' || c == '}':
			level--
		}
	}
	return deepest
}
