// Package render lays out signals and statistics for people at a terminal.
// Stored text is untrusted, so all of it passes through [text.Escape].
package render

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"
)

// JSON writes value on one line.
func JSON[T any](w io.Writer, value T) error {
	text, err := encode(value, "")
	if err != nil {
		return err
	}
	_, err = w.Write(text)
	return err
}

// encode is as safe for a terminal as [text.Escape], and still decodes to value:
// the characters that it escapes can occur only inside a JSON string.
func encode[T any](value T, indent string) ([]byte, error) {
	var plain, safe bytes.Buffer
	encoder := json.NewEncoder(&plain)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	for _, r := range plain.String() {
		if r == '\n' || unicode.IsGraphic(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	return safe.Bytes(), nil
}

// A jsonArray is a [Listing] with an element on each line.
type jsonArray[T any] struct {
	w     io.Writer
	begun bool
}

func (l *jsonArray[T]) Add(element T) error {
	text, err := encode(element, "")
	if err != nil {
		return err
	}
	lead := ",\n"
	if !l.begun {
		lead, l.begun = "[\n", true
	}
	_, err = fmt.Fprintf(l.w, "%s%s", lead, bytes.TrimSpace(text))
	return err
}

func (l *jsonArray[T]) End() error {
	end := "[]\n"
	if l.begun {
		end = "\n]\n"
	}
	_, err := io.WriteString(l.w, end)
	return err
}
