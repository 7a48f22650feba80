// Package member takes one member out of a JSON object as the object streams by. A
// decoder would hold all of a long string, and stop at a value that is not JSON.
package member

import (
	"encoding/json"
	"strings"
)

// A Splitter is written a JSON object, and keeps the value of one member apart from the
// rest. It judges neither: it follows only quotes and brackets, to find where the value ends.
type Splitter struct {
	// Name is that of the member, in any letter case.
	Name string
	// Limit is how many bytes of its value may be kept.
	Limit int

	rest, value []byte
	// seen counts the value's bytes so far, and size the same less the space at their end.
	seen, size int64

	depth           int
	quoted, escaped bool
	inValue         bool
	// nameAt is where the object's current member begins in rest.
	nameAt int
}

// Rest returns the object, with null in place of the value.
func (s *Splitter) Rest() []byte { return s.rest }

// Size returns the length of the value, which is 0 if the object has no such member.
func (s *Splitter) Size() int64 { return s.size }

// Value returns the value, unless it is longer than the limit.
func (s *Splitter) Value() (value []byte, kept bool) {
	if s.size > int64(s.Limit) {
		return nil, false
	}
	return s.value[:s.size], true
}

// Held returns how many bytes s has kept.
func (s *Splitter) Held() int { return len(s.rest) + len(s.value) }

// Write never fails.
func (s *Splitter) Write(p []byte) (int, error) {
	for _, c := range p {
		outermost := s.depth == 1 && !s.quoted
		if outermost && (c == ',' || c == '}') {
			s.inValue = false
		}
		if s.inValue {
			s.addToValue(c)
		} else {
			s.addToRest(c, outermost)
		}
		s.follow(c)
	}
	return len(p), nil
}

func (s *Splitter) addToRest(c byte, outermost bool) {
	switch {
	case s.depth == 0, outermost && c == ',':
		s.nameAt = len(s.rest) + 1
	case outermost && c == ':':
		var name string
		// A second such member stays in the rest, whose reader can refuse it.
		s.inValue = s.size == 0 && json.Unmarshal(s.rest[s.nameAt:], &name) == nil && strings.EqualFold(name, s.Name)
		s.nameAt = len(s.rest) + 1
	}
	s.rest = append(s.rest, c)
}

func (s *Splitter) addToValue(c byte) {
	space := c == ' ' || c == '\t' || c == '\r' || c == '\n'
	if s.seen == 0 {
		if space {
			return
		}
		s.rest = append(s.rest, "null"...)
	}
	s.seen++
	if !space {
		s.size = s.seen
	}
	if len(s.value) < s.Limit {
		s.value = append(s.value, c)
	}
}

func (s *Splitter) follow(c byte) {
	switch {
	case s.escaped:
		s.escaped = false
	case c == '"':
		s.quoted = !s.quoted
	case s.quoted:
		s.escaped = c == '\\'
	case c == '{', c == '[':
		s.depth++
	case c == '}', c == ']':
		s.depth--
	}
}
