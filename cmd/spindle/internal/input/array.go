package input

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

type arrayState int

const (
	outsideArray arrayState = iota
	wantElement
	wantComma
)

// opensArray reports whether the bracket ahead opens an array of records, and
// not a stray line such as "[INFO] done" or, among JSON Lines, "[1, 2]".
func (r *Reader) opensArray() bool {
	c, offset, ok := r.src.afterSpace(1, r.limit+1)
	if !ok || c == '{' || c == ']' || countLineEnds(r.src.peek(offset)) > 0 {
		return true
	}
	if r.layout != unknownLayout || strings.IndexByte(`"[-0123456789tfn`, c) < 0 {
		return false
	}
	end, whole := r.frame(0)
	return !whole || r.endsCleanly(end)
}

// punctuate consumes c if it is the array's own comma or closing bracket.
// A comma before that bracket loses nothing, and is let pass.
func (r *Reader) punctuate(c byte) bool {
	switch {
	case c == ']':
		r.array = outsideArray
	case c == ',' && r.array == wantComma:
		r.array = wantElement
	default:
		return false
	}
	r.src.discard(1)
	return true
}

// element reads the array's element that begins with c. Lines mean nothing in an
// array, so only an element whose brackets and quotes pair up can be skipped.
func (r *Reader) element(c byte, ok bool) (Record, error) {
	p := r.newPassage()
	stop := func(cause string) (Record, error) {
		return Record{}, &StoppedError{Line: p.line, Err: errors.New(cause)}
	}
	switch {
	case !ok:
		return stop("the input ends before the array's closing bracket")
	case r.array == wantComma:
		return stop("a comma is missing between the records of the array")
	case c == ',':
		return stop("the array has a comma where a record should be")
	}

	bracketed := c == '{' || c == '['
	for ok && !p.flawed() {
		p.consume(r.src, c)
		c, ok = r.src.at(0)
		if p.closed() && (bracketed || c == ',' || c == ']' || isSpace(c)) {
			break
		}
	}
	cause := p.fault()
	if p.flawed() || !p.closed() || (!bracketed && p.last == ':') || !r.arrayGoesOn(cause == "") {
		cause = cmp.Or(cause, "the text after its closing brace does not belong in an array")
		return stop(fmt.Sprintf("cannot tell where this record ends (%s)", cause))
	}
	r.array = wantComma
	if cause != "" {
		return Record{}, &BadRecordError{Line: p.line, EndLine: p.endLine, Cause: cause}
	}
	return Record{Line: p.line, JSON: p.text}, nil
}

// arrayGoesOn reports whether what comes after an element shows that it ended
// there, and was not closed too soon by a stray brace.
func (r *Reader) arrayGoesOn(valid bool) bool {
	c, ok := r.src.skipSpace()
	if !ok || c != ',' {
		return !ok || c == ']' || (c == '{' && valid)
	}
	c, offset, _ := r.src.afterSpace(1, r.limit)
	if c != '"' {
		return true
	}
	// A string and a colon would be one more field of the element.
	end, whole := r.frame(offset)
	c, _, _ = r.src.afterSpace(end, end+r.limit)
	return whole && c != ':'
}
