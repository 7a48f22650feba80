package send

import (
	"io"
	"sync/atomic"
	"time"

	"github.com/schollz/progressbar/v3"
)

// A bar is a progress bar that shares a terminal with messages. A nil one draws nothing.
type bar struct{ drawn *progressbar.ProgressBar }

// newBar returns a bar that runs to total, or without end if that is 0.
func newBar(terminal io.Writer, total int64, options ...progressbar.Option) *bar {
	if total == 0 {
		total = -1
	}
	return &bar{progressbar.NewOptions64(total, append(options,
		progressbar.OptionSetWriter(terminal),
		progressbar.OptionSetWidth(20),
		progressbar.OptionThrottle(50*time.Millisecond),
		progressbar.OptionSetSpinnerChangeInterval(0), // or it would draw from a goroutine
		progressbar.OptionClearOnFinish(),
	)...)}
}

// A bar that cannot be drawn is no reason to stop, so both methods drop errors.

func (b *bar) show(done int64, description string) {
	if b != nil {
		b.drawn.Describe(description)
		_ = b.drawn.Set64(done)
	}
}

func (b *bar) clear() {
	if b != nil {
		_ = b.drawn.Clear()
	}
}

// A meter counts the bytes that are read through it.
type meter struct {
	io.Reader
	bytes atomic.Int64
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p)
	m.bytes.Add(int64(n))
	return n, err
}
