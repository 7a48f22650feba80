package worker

import (
	"cmp"
	"errors"
	"io"
	"os"
	"strings"
	"syscall"
)

// outlet returns the way to pass a command's output on to w.
func outlet(w io.Writer) io.Writer {
	if w == nil {
		return io.Discard
	}
	if file, ok := w.(*os.File); ok && (file == os.Stdout || file == os.Stderr) {
		return standardFile{file}
	}
	return w
}

// A standardFile writes past package os, which ends the program if it finds its
// standard output or error to be a closed pipe.
type standardFile struct{ file *os.File }

func (f standardFile) Write(p []byte) (written int, err error) {
	raw, err := f.file.SyscallConn()
	if err != nil {
		return 0, err
	}
	var failure error
	err = raw.Write(func(fd uintptr) (done bool) {
		for written < len(p) && (failure == nil || errors.Is(failure, syscall.EINTR) || errors.Is(failure, syscall.EAGAIN)) {
			var n int
			n, failure = syscall.Write(int(fd), p[written:])
			written += max(n, 0)
			if errors.Is(failure, syscall.EAGAIN) {
				return false
			}
		}
		return true
	})
	return written, cmp.Or(err, failure)
}

// tailBytes leaves room for the exit status in the 4 KiB that the store keeps.
const tailBytes = 3 << 10

// A tail passes output through, and keeps the end of it.
type tail struct {
	through io.Writer
	kept    []byte
}

func (t *tail) Write(p []byte) (int, error) {
	_, _ = t.through.Write(p)
	t.kept = append(t.kept, p[max(0, len(p)-tailBytes):]...)
	t.kept = t.kept[max(0, len(t.kept)-tailBytes):]
	return len(p), nil
}

func (t *tail) String() string { return strings.TrimSpace(strings.ToValidUTF8(string(t.kept), "?")) }
