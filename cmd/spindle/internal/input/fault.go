package input

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"
)

// fault says why text, which begins on the given line, is not a record.
// It returns "" if it is one.
func fault(text []byte, line int) string {
	switch {
	case bytes.IndexByte(text, 0) >= 0:
		return "it holds a NUL byte: is part of the file in another encoding?"
	case !utf8.Valid(text):
		return "it holds bytes that are not valid text: save the file as UTF-8"
	case json.Valid(text) && text[0] == '{':
		return ""
	case json.Valid(text):
		return "a record must be a JSON object, in braces"
	}

	var first json.RawMessage
	var syntax *json.SyntaxError
	switch err := json.NewDecoder(bytes.NewReader(text)).Decode(&first); {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return "it ends before it is complete: a closing quote or bracket is missing"
	case errors.As(err, &syntax):
		at := max(int(syntax.Offset)-1, 0)
		cause := "it is not valid JSON: " + syntax.Error()
		if c, _ := utf8.DecodeRune(text[at:]); c >= utf8.RuneSelf {
			cause = fmt.Sprintf("it is not valid JSON: unexpected character %q", c) // not merely its first byte
		}
		if below := countLineEnds(text[:at]); below > 0 {
			cause += fmt.Sprintf(", on line %d", line+below)
		}
		return cause
	case text[0] != '{':
		return "a record must be a JSON object, in braces"
	case bytes.HasPrefix(bytes.TrimSpace(text[len(first):]), []byte(",")):
		return "a comma follows its closing brace: commas separate records only within [ and ]"
	default:
		return "other text follows its closing brace"
	}
}

func countLineEnds(text []byte) int {
	return bytes.Count(text, []byte("\n")) + bytes.Count(text, []byte("\r")) - bytes.Count(text, []byte("\r\n"))
}

// A passage is input that is consumed without knowing how long it will be.
// It keeps no more text than a record may have.
type passage struct {
	nesting
	line, endLine int
	limit         int
	text          []byte
	oversized     bool
}

func (r *Reader) newPassage() *passage {
	return &passage{line: r.src.line, endLine: r.src.line, limit: r.limit}
}

// consume moves the next byte, c, from src to the passage.
func (p *passage) consume(src *source, c byte) {
	p.feed(c)
	if len(p.text) < p.limit {
		p.text = append(p.text, c)
	} else if !isSpace(c) {
		p.oversized = true
	}
	if !isSpace(c) {
		p.endLine = src.line
	}
	src.discard(1)
}

// fault says why the passage is not a record, or returns "" if it is one.
func (p *passage) fault() string {
	switch {
	case p.tooDeep:
		return fmt.Sprintf("it is nested more than %d levels deep", maxDepth)
	case p.oversized:
		return fmt.Sprintf("it is larger than the limit of %d bytes", p.limit)
	}
	return fault(bytes.TrimRight(p.text, " \t\r\n"), p.line)
}
