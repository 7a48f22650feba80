package supervisor

import (
	"bytes"
	"io"
	"os"
	"sync/atomic"
	"syscall"
	"time"
)

// A relay passes one of a command's outputs on to the worker.
type relay struct {
	pipe *os.File
	// closed is set once no process has the other end.
	closed atomic.Bool
	// done is closed once nothing more will be passed on.
	done chan struct{}
}

const (
	firstBuffer = 4 << 10
	// mostBuffered is the most that a process without privilege can make a pipe hold.
	mostBuffered = 1 << 20
)

func (s *server) relay(pipe *os.File, as func([]byte) report) *relay {
	r := &relay{pipe: pipe, done: make(chan struct{})}
	s.relays.Go(func() {
		defer pipe.Close()
		r.passOn(func(data []byte) { s.report(as(data)) })
		close(r.done)
		_, _ = io.Copy(io.Discard, pipe) // a daemon must not die of its next write
	})
	return r
}

func (r *relay) passOn(to func([]byte)) {
	buffer := make([]byte, firstBuffer)
	for held := 0; ; {
		n, err := r.pipe.Read(buffer[held:])
		n += held
		whole := n
		if last := bytes.LastIndexByte(buffer[:n], '\n'); n == len(buffer) && last >= 0 && err == nil {
			whole = last + 1 // the buffer has cut a line, which another command's output must not get into
		}
		if whole > 0 {
			to(buffer[:whole])
		}
		rest := buffer[whole:n]
		if n == firstBuffer { // most commands write less
			buffer = make([]byte, 32*firstBuffer)
		}
		held = copy(buffer, rest)
		if err != nil {
			r.closed.Store(!os.IsTimeout(err))
			break
		}
	}
	raw, err := r.pipe.SyscallConn()
	if err != nil || r.closed.Load() {
		return
	}
	// The deadline came from finish. What is in the pipe by now still belongs to the run.
	_ = r.pipe.SetReadDeadline(time.Time{})
	_ = raw.Control(func(fd uintptr) {
		for left := mostBuffered; left > 0; {
			n, _ := syscall.Read(int(fd), buffer) // it does not block
			if n <= 0 {
				return
			}
			to(buffer[:n])
			left -= n
		}
	})
}

func (r *relay) isOpen() bool { return !r.closed.Load() }

// finish returns once all that was written so far has been passed on. The rest is dropped.
func (r *relay) finish() {
	_ = r.pipe.SetReadDeadline(time.Now()) // fails if the pipe has ended already
	<-r.done
}
