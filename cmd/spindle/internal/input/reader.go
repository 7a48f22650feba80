// Package input reads signals from files as people save them.
//
// A Reader takes JSON objects, one to a line or pretty-printed, and arrays of
// them, in UTF-8 or UTF-16 and with any line ending. It goes on after a bad
// record where it can tell where the next one begins, and stops where it cannot:
// a part of a broken record must not be submitted as a signal of its own.
package input

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
)

// A Record is one JSON object of the input.
type Record struct {
	Line int             // where it begins, counting from 1
	JSON json.RawMessage // valid JSON in valid UTF-8, as written; the caller's to keep
}

// A BadRecordError reports input that was skipped. Reading can go on.
type BadRecordError struct {
	Line, EndLine int // the first and last line of what was skipped
	Cause         string
}

func (e *BadRecordError) Error() string {
	if e.EndLine > e.Line {
		return fmt.Sprintf("lines %d-%d: %s", e.Line, e.EndLine, e.Cause)
	}
	return fmt.Sprintf("line %d: %s", e.Line, e.Cause)
}

// A StoppedError reports that reading cannot go on. Records that were already
// returned stand, even if they share Line.
type StoppedError struct {
	Line int // where the unread input begins
	Err  error
}

func (e *StoppedError) Error() string {
	return fmt.Sprintf("line %d: %v; nothing was read from there on", e.Line, e.Err)
}

func (e *StoppedError) Unwrap() error { return e.Err }

// A Reader splits a stream into records. Its memory use is a small multiple of
// the size limit, whatever the stream holds.
type Reader struct {
	src   *source
	limit int

	layout layout
	array  arrayState
	ended  error // io.EOF or a *StoppedError, once there is no more to read
}

// layout is how the last good record outside an array was written.
type layout int

const (
	unknownLayout layout = iota
	oneLine
	manyLines
)

// NewReader returns a reader to which a record of more than limit bytes is a bad one.
func NewReader(r io.Reader, limit int) *Reader {
	return &Reader{src: newSource(r), limit: limit}
}

// Next returns the next record. After a [*BadRecordError] it can be called
// again. The other errors, [io.EOF] and a [*StoppedError], are final.
func (r *Reader) Next() (Record, error) {
	if r.ended != nil {
		return Record{}, r.ended
	}
	record, err := r.next()
	if err == nil {
		return record, nil
	}
	var bad *BadRecordError
	var stopped *StoppedError
	line := r.src.line
	if errors.As(err, &bad) {
		line = bad.Line
	} else if errors.As(err, &stopped) {
		line = stopped.Line
	}
	if failure := r.src.failure(); failure != nil {
		// What looks broken or finished may only have been cut off.
		r.ended = &StoppedError{Line: line, Err: failure}
		return Record{}, r.ended
	}
	if bad == nil {
		r.ended = err
	}
	return Record{}, err
}

func (r *Reader) next() (Record, error) {
	for {
		c, ok := r.src.skipSpace()
		switch {
		case r.array != outsideArray:
			if !r.punctuate(c) {
				return r.element(c, ok)
			}
		case !ok:
			return Record{}, io.EOF
		case c == '[' && r.opensArray():
			r.src.discard(1)
			r.array = wantElement
		default:
			return r.topLevel(c)
		}
	}
}

// topLevel reads what begins with c, outside any array.
func (r *Reader) topLevel(c byte) (Record, error) {
	if c != '{' {
		return Record{}, r.skipBroken()
	}
	// What follows on its line can show that an object was closed too soon.
	size, ok := r.frame(0)
	if !ok || !json.Valid(r.src.peek(size)) || !r.endsCleanly(size) {
		return Record{}, r.skipBroken()
	}
	r.layout = oneLine
	if bytes.ContainsAny(r.src.peek(size), "\r\n") {
		r.layout = manyLines
	}
	return r.take(size)
}

// frame returns the end of the bracketed value that begins at offset start, if
// its brackets and quotes pair up within the size limit.
func (r *Reader) frame(start int) (end int, ok bool) {
	var n nesting
	for end = start; end-start < r.limit; end++ {
		c, ok := r.src.at(end)
		if !ok {
			break
		}
		if n.feed(c); n.flawed() {
			break
		}
		if n.closed() {
			return end + 1, true
		}
	}
	return end, false
}

// endsCleanly reports whether the line ends at offset, or goes on with another record.
func (r *Reader) endsCleanly(offset int) bool {
	for i := offset; i-offset < r.limit; i++ {
		c, ok := r.src.at(i)
		if !ok || (c != ' ' && c != '\t') {
			return !ok || strings.IndexByte("\r\n{[", c) >= 0 || r.src.bomAt(i)
		}
	}
	return true
}

// take consumes a value of the given size, whose extent is not in doubt.
func (r *Reader) take(size int) (Record, error) {
	line, text := r.src.line, bytes.Clone(r.src.peek(size))
	r.src.discard(size)
	if cause := fault(text, line); cause != "" {
		return Record{}, &BadRecordError{Line: line, EndLine: r.src.line, Cause: cause}
	}
	return Record{Line: line, JSON: text}, nil
}
