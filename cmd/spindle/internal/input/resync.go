package input

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"
)

// A verdict says what an object is that begins a line after a broken record.
type verdict int

const (
	nested verdict = iota
	separate
	unclear
)

// skipBroken consumes a bad record outside any array, line by line, until the
// next line cannot be part of it.
func (r *Reader) skipBroken() error {
	p, indent := r.newPassage(), r.src.indent
	for crowded := false; ; {
		ended, more := r.skipLine(p)
		crowded = crowded || more
		if ended || (p.finished() && !p.flawed() && p.endLine == p.line) || !r.continues(p, indent) {
			cause := cmp.Or(p.fault(), "it cannot be told apart from the text around it")
			if crowded {
				cause += " (the rest of its line was skipped with it)"
			}
			return &BadRecordError{Line: p.line, EndLine: p.endLine, Cause: cause}
		}
	}
}

// skipLine consumes the rest of a line, and reports whether more objects seemed
// to begin on it. A record whose only known fault is its size has an end that
// can be trusted; there it stops early, and reports that the record has ended.
func (r *Reader) skipLine(p *passage) (ended, more bool) {
	for {
		c, ok := r.src.at(0)
		if !ok {
			return true, more
		}
		if c == '{' && p.closed() && p.last == '}' {
			if p.oversized && !p.flawed() && !more {
				return true, false
			}
			more = true
		}
		if p.consume(r.src, c); isLineEnd(c) {
			return false, more
		}
	}
}

// continues moves on to the next line with text, and reports whether it belongs
// to the broken record p, whose first line has the given indent.
func (r *Reader) continues(p *passage, indent int) bool {
	c, ok := r.src.at(0)
	for ; ok && isSpace(c); c, ok = r.src.at(0) {
		p.consume(r.src, c)
	}
	if !ok || r.src.bomAt(0) { // a byte order mark begins another file
		return false
	}
	deeper := r.src.indent > indent
	switch {
	case c != '{' && p.endLine == p.line && r.layout == oneLine && !deeper:
		// In JSON Lines, stray text after a broken line is a bad record of its own.
		return !p.finished() && (p.last == '{' || p.wantsValue() || strings.IndexByte(`"[]},:`, c) >= 0)
	case c != '{':
		return deeper || !p.finished() || p.flawed() || strings.IndexByte(`"]},`, c) >= 0
	case deeper && (p.endLine > p.line || p.wantsValue()):
		return true
	case p.finished() && !p.flawed():
		return false
	}

	switch r.judge(p) {
	case nested:
		return true
	case unclear:
		r.ended = &StoppedError{
			Line: r.src.line,
			Err:  fmt.Errorf("cannot tell whether this is a new record or part of the broken one on line %d", p.line),
		}
	}
	return false
}

// judge decides on the object ahead by what follows it: a nested one is followed
// by the rest of its record. Within an array, commas may be what is missing, so
// there it looks past a whole run of objects, as far as a record could reach.
func (r *Reader) judge(p *passage) verdict {
	objects, firstOnOneLine := 0, true
	for offset := 0; offset < r.limit; {
		end, whole := r.frame(offset)
		if !whole {
			if objects > 0 {
				break
			}
			// It is bad either way, and what matters is not to lose count of the brackets.
			if p.wantsValue() && p.endLine > p.line {
				return nested
			}
			return separate
		}
		if objects++; objects == 1 {
			firstOnOneLine = !bytes.ContainsAny(r.src.peek(end), "\r\n")
		}
		c, next, ok := r.src.afterSpace(end, end+r.limit)
		switch {
		case c == ',' && p.closed() && objects == 1 && !r.endsCleanly(end):
			return separate // and bad for its own comma
		case c == ',' || c == '}' || c == ']' || c == '"':
			return nested
		case !ok && objects == 1 && p.wantsValue() && r.layout != oneLine:
			return unclear // it may be the last of a record that was cut short
		}
		if c != '{' || bytes.IndexByte(p.open, '[') < 0 {
			break
		}
		offset = next
	}

	// Where the broken record stopped just short of a value, only JSON Lines
	// gives a reason to think that the object is not that value.
	jsonLines := r.layout != manyLines && p.endLine == p.line && firstOnOneLine
	if p.wantsValue() && !jsonLines {
		return unclear
	}
	return separate
}
