package input

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"unicode/utf16"
	"unicode/utf8"
)

// notText stands for broken UTF-16. It is never valid UTF-8, so its record is
// refused, where the usual decoders would put U+FFFD into the user's data.
const notText = 0xff

var errUTF32 = errors.New("the input is UTF-32 or not text: save it as UTF-8")

// A decoder passes UTF-8 through untouched, and converts UTF-16 to it.
type decoder struct {
	raw     io.Reader
	in      *bufio.Reader    // nil until the first read
	order   binary.ByteOrder // nil for UTF-8
	decoded bytes.Buffer
}

func (d *decoder) Read(p []byte) (int, error) {
	if d.in == nil {
		if err := d.detect(); err != nil {
			return 0, err
		}
	}
	if d.order == nil {
		return d.in.Read(p)
	}
	// Only the first character is waited for, so that a pipe's records flow as they come.
	for d.decoded.Len() == 0 || (d.decoded.Len() < len(p) && d.in.Buffered() >= 2) {
		if err := d.decodeRune(); err != nil {
			return 0, err
		}
	}
	return d.decoded.Read(p)
}

// detect tells the encoding by a byte order mark or else, as JSON begins with an
// ASCII character, by where the zero byte is.
func (d *decoder) detect() error {
	d.in = bufio.NewReader(&stickyReader{r: d.raw})
	head, _ := d.in.Peek(2) // an error comes again with the next read
	switch {
	case len(head) < 2:
		return nil
	case string(head) == "\xff\xfe", head[0] != 0 && head[1] == 0:
		d.order = binary.LittleEndian
	case string(head) == "\xfe\xff", head[0] == 0:
		d.order = binary.BigEndian
	default:
		return nil
	}
	if head, _ = d.in.Peek(4); len(head) == 4 && (head[0]|head[1] == 0 || head[2]|head[3] == 0) {
		return errUTF32
	}
	return nil
}

func (d *decoder) decodeRune() error {
	unit, err := d.in.Peek(2)
	if len(unit) == 0 {
		return err
	}
	size, r := len(unit), rune(-1)
	if size == 2 {
		r = rune(d.order.Uint16(unit))
	}
	if utf16.IsSurrogate(r) {
		if pair, _ := d.in.Peek(4); len(pair) == 4 {
			if whole := utf16.DecodeRune(r, rune(d.order.Uint16(pair[2:]))); whole != utf8.RuneError {
				size, r = 4, whole
			}
		}
	}
	if utf8.ValidRune(r) {
		d.decoded.WriteRune(r)
	} else {
		d.decoded.WriteByte(notText)
	}
	_, err = d.in.Discard(size)
	return err
}

// A stickyReader repeats its first error, which bufio.Reader.Peek would use up.
type stickyReader struct {
	r   io.Reader
	err error
}

func (s *stickyReader) Read(p []byte) (n int, err error) {
	if s.err == nil {
		n, s.err = s.r.Read(p)
	}
	return n, s.err
}
