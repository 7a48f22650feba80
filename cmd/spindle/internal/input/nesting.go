package input

const maxDepth = 1000

// A nesting follows the brackets and quotes of text that may be broken. It is
// exact for valid JSON. A string cannot hold a line break, so it ends with its
// line, and one lost quote does not turn the rest of the input inside out.
type nesting struct {
	open     []byte // the unclosed brackets, innermost last
	last     byte   // the last byte that is neither white space nor within a string
	inString bool
	escaped  bool

	unpaired bool // a bracket or quote has no partner, or a bracket is out of place
	tooDeep  bool
}

func (n *nesting) feed(c byte) {
	if n.inString {
		if isLineEnd(c) {
			n.unpaired = true
		}
		n.inString = !isLineEnd(c) && (c != '"' || n.escaped)
		n.escaped = c == '\\' && !n.escaped
		return
	}
	switch c {
	case ' ', '\t', '\r', '\n':
		return
	case '"':
		n.inString = true
	case '{', '[':
		if len(n.open) > 0 && !n.wantsValue() {
			n.unpaired = true
		}
		if len(n.open) < maxDepth {
			n.open = append(n.open, c)
		} else {
			n.tooDeep = true
		}
	case '}':
		n.pop('{')
	case ']':
		n.pop('[')
	}
	n.last = c
}

func (n *nesting) pop(opener byte) {
	if n.innermost() != opener {
		n.unpaired = true
	}
	n.open = n.open[:max(len(n.open)-1, 0)]
}

func (n *nesting) innermost() byte {
	if len(n.open) == 0 {
		return 0
	}
	return n.open[len(n.open)-1]
}

func (n *nesting) flawed() bool { return n.unpaired || n.tooDeep }
func (n *nesting) closed() bool { return len(n.open) == 0 && !n.inString }

// wantsValue reports whether an object that came next would be a nested one.
func (n *nesting) wantsValue() bool {
	return len(n.open) > 0 && (n.last == ':' || n.last == '[' || (n.last == ',' && n.innermost() == '['))
}

// finished reports whether the text so far asks for nothing to follow.
func (n *nesting) finished() bool { return n.closed() && n.last != ':' && n.last != ',' }
