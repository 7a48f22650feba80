package input

import (
	"errors"
	"io"
	"slices"
)

const bom = "\xef\xbb\xbf"

// A source is the input as UTF-8, with a window for looking ahead. Offsets count
// from the first byte that has not been discarded.
type source struct {
	r       io.Reader
	window  []byte
	err     error // what ended r
	starved bool  // a byte was asked for that r could not give

	line    int // of offset 0
	indent  int // of that line
	inText  bool
	afterCR bool
}

func newSource(r io.Reader) *source { return &source{r: &decoder{raw: r}, line: 1} }

// at returns the byte at offset i, or false at the end of the input.
func (s *source) at(i int) (byte, bool) {
	if i >= len(s.window) && !s.fill(i) {
		return 0, false
	}
	return s.window[i], true
}

func (s *source) fill(i int) bool {
	for i >= len(s.window) && s.err == nil {
		if len(s.window) == cap(s.window) {
			s.window = slices.Grow(s.window, max(len(s.window), 64<<10))
		}
		var n int
		n, s.err = s.r.Read(s.window[len(s.window):cap(s.window)])
		s.window = s.window[:len(s.window)+n]
	}
	s.starved = s.starved || i >= len(s.window)
	return i < len(s.window)
}

// failure returns the error that kept a byte from being read, if any did.
func (s *source) failure() error {
	if !s.starved || errors.Is(s.err, io.EOF) {
		return nil
	}
	return s.err
}

// peek returns the first n bytes, which must have been seen through at.
func (s *source) peek(n int) []byte { return s.window[:n] }

// discard consumes the first n bytes, which must have been seen through at.
func (s *source) discard(n int) {
	for _, c := range s.window[:n] {
		switch {
		case c == '\n' && s.afterCR:
		case isLineEnd(c):
			s.line, s.indent, s.inText = s.line+1, 0, false
		case isSpace(c) && !s.inText:
			s.indent++
		default:
			s.inText = true
		}
		s.afterCR = c == '\r'
	}
	s.window = s.window[n:]
}

// skipSpace discards white space and byte order marks, and returns the byte after them.
func (s *source) skipSpace() (byte, bool) {
	for {
		switch c, ok := s.at(0); {
		case ok && isSpace(c):
			s.discard(1)
		case s.bomAt(0):
			s.window, s.afterCR = s.window[len(bom):], false
		default:
			return c, ok
		}
	}
}

// afterSpace looks past the white space at offset i, as far as offset limit.
// It returns the next byte and its offset, or false if there is none so near.
func (s *source) afterSpace(i, limit int) (c byte, offset int, ok bool) {
	for i < limit {
		switch c, ok := s.at(i); {
		case ok && isSpace(c):
			i++
		case s.bomAt(i):
			i += len(bom)
		default:
			return c, i, ok
		}
	}
	return 0, i, false
}

func (s *source) bomAt(i int) bool {
	for j := range len(bom) {
		if c, _ := s.at(i + j); c != bom[j] {
			return false
		}
	}
	return true
}

func isLineEnd(c byte) bool { return c == '\n' || c == '\r' }
func isSpace(c byte) bool   { return c == ' ' || c == '\t' || isLineEnd(c) }
