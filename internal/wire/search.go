package wire

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strings"

	"github.com/oklog/ulid/v2"
)

// ID returns a signal's id as it is stored, whatever letter case it was typed in and whatever space is around it.
func ID(typed string) string {
	if id, err := ulid.ParseStrict(strings.TrimSpace(typed)); err == nil {
		return id.String()
	}
	return typed
}

// labelLike leaves out text that only happens to have an equals sign, such as a URL's query or base64's padding.
var labelLike = regexp.MustCompile(`^([\pL\pN_][\pL\pN_./-]*) *= *([^=]+)$`)

// Search reads what was typed in a search box: an id, a label as NAME=VALUE, or else text. Quotes around it make it text.
func Search(typed string) Values {
	typed = strings.TrimSpace(typed)
	if id, err := ulid.ParseStrict(typed); err == nil {
		return Values{"id": id.String()}
	}
	if label := labelLike.FindStringSubmatch(typed); label != nil {
		return Values{labelParam: label[1] + "=" + label[2]}
	}
	if len(typed) > 2 && strings.Count(typed, `"`) == 2 && typed[0] == '"' && typed[len(typed)-1] == '"' {
		typed = typed[1 : len(typed)-1]
	}
	if typed == "" {
		return Values{}
	}
	return Values{"text": typed}
}

// pythonFrame is a line of a traceback. Its heading may have been cut off.
var pythonFrame = regexp.MustCompile(`Traceback \(most recent call last\)|(?m:^ +File ".*", line \d+)`)

// Gist gives an error on one line, beginning with what says most. In a Python traceback that is the last line.
func Gist(errorText string) string {
	errorText = strings.TrimSpace(errorText)
	if pythonFrame.MatchString(errorText) {
		errorText = errorText[strings.LastIndexByte(errorText, '\n')+1:]
	}
	return strings.Join(strings.Fields(errorText), " ")
}

// Excerpt gives a short part of a payload on one line: around some text if it has that, and else its start.
// It is empty if there is no payload. The caller escapes it.
func Excerpt(payload json.RawMessage, around string) string {
	const before, length = 30, 110
	if string(payload) == "null" {
		return ""
	}
	start := 0
	if around != "" {
		// A few letters change their length in lower case, so the place is only about right.
		start = min(max(bytes.Index(bytes.ToLower(payload), bytes.ToLower([]byte(around)))-before, 0), len(payload))
	}
	end := min(start+8*length, len(payload)) // which leaves room for indentation
	line := []rune(strings.Join(strings.Fields(strings.ToValidUTF8(string(payload[start:end]), "")), " "))
	return showIf(start > 0, "…") + string(line[:min(len(line), length)]) + showIf(len(line) > length || end < len(payload), "…")
}
