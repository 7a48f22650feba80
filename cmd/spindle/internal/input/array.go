package input

import (
	"encoding/json"
	"errors"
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
	if c, offset := r.src.afterSpace(1, r.limit); c == '{' || c == ']' || r.src.lineEnd(0, offset+1) <= offset {
		return true
	}
	if r.sawRecord {
		return false
	}
	end, err := r.frame(0)
	if _, broken := errors.AsType[*json.SyntaxError](err); broken {
		return r.src.lineEnd(0, end) < end // its first line is sound
	}
	return err != nil || r.endsCleanly(end)
}

// punctuate consumes c if it is the array's own comma or closing bracket.
// A comma before that bracket loses nothing, so it is accepted.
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

// element reads the array's element that begins with c.
func (r *Reader) element(c byte, ok bool) (Record, error) {
	switch {
	case !ok:
		return Record{}, r.stop("the input ends before the array's closing bracket")
	case r.array == wantComma:
		return Record{}, r.stop("a comma is missing between the records of the array")
	case c == ',':
		return Record{}, r.stop("the array has a comma where a record should be")
	}
	r.array = wantComma
	size, err := r.frame(0)
	switch {
	case errors.Is(err, errTooLarge):
		return Record{}, r.refuseOversized()
	case err != nil:
		return Record{}, r.stopAtSyntaxError(size)
	case !r.arrayGoesOn(size):
		return Record{}, r.stop("cannot tell where this record ends: the text after it does not belong in an array")
	}
	return r.take(size)
}

// arrayGoesOn reports whether what follows an element shows that it ends at offset,
// and that no stray brace has closed it too soon.
func (r *Reader) arrayGoesOn(offset int) bool {
	c, offset := r.src.afterSpace(offset, r.limit)
	if c != ',' {
		return c == 0 || c == ']' || c == '{' || isSpace(c)
	}
	c, offset = r.src.afterSpace(offset+1, r.limit)
	if c != '"' {
		return true
	}
	// A string and a colon would be one more field of the element.
	end, err := r.frame(offset)
	c, _ = r.src.afterSpace(end, r.limit)
	return errors.Is(err, errTooLarge) || err == nil && c != ':'
}
