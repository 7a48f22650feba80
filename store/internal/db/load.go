package db

import (
	"iter"
	"time"

	"github.com/signal-spindle/spindle/internal/defaults"
)

// MaxBytes bounds the documents of one write or one page. The server's work and
// the client's buffers grow with whole documents, however little of them changes.
const MaxBytes = defaults.BatchBytes

// A Load is what a write touches.
type Load struct {
	Signals, Bytes int
	// Sent says that the bytes must cross the network too.
	Sent bool
}

// LoadOf adds up items of one signal each.
func LoadOf[T any](items []T, size func(T) int) Load {
	load := Load{Signals: len(items)}
	for _, item := range items {
		load.Bytes += size(item)
	}
	return load
}

// patience is several times what a healthy server needs for l.
func (l Load) patience() time.Duration {
	const least, perSignal = 250 * time.Millisecond, 250 * time.Microsecond
	perByte := 25 * time.Nanosecond
	if l.Sent {
		perByte = 500 * time.Nanosecond
	}
	return least + time.Duration(l.Signals)*perSignal + time.Duration(l.Bytes)*perByte
}

// Chunks is [slices.Chunk], but also keeps each chunk of several items within [MaxBytes].
func Chunks[T any](items []T, most int, size func(T) int) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		for rest := items; len(rest) > 0; {
			n := 1
			for bytes := size(rest[0]); n < min(most, len(rest)); n++ {
				if bytes += size(rest[n]); bytes > MaxBytes {
					break
				}
			}
			if !yield(rest[:n:n]) {
				return
			}
			rest = rest[n:]
		}
	}
}
