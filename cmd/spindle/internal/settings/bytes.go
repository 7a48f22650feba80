package settings

import (
	"errors"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
)

// Bytes is a size. 256MiB and 256Mi are powers of 1,024, and 256MB and 256M of 1,000.
type Bytes int64

// UnmarshalText reads a number of bytes, with or without a unit.
func (b *Bytes) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	switch {
	case err != nil:
		return err
	case strings.Contains(string(text), ","): // the parser would take 1,5GB for 15GB
		return errors.New("a comma is ambiguous")
	case n > math.MaxInt64:
		return errors.New("it is too large")
	}
	*b = Bytes(n)
	return nil
}

func (b Bytes) String() string { return strings.ReplaceAll(humanize.IBytes(uint64(b)), " ", "") }
