package send

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// IsOpenPipe reports whether file is a pipe that still has a writer, as after "tail -f"
// and not after "echo". It reads nothing. The file may be nil.
func IsOpenPipe(file *os.File) (open bool) {
	if info, err := file.Stat(); err != nil || info.Mode()&os.ModeNamedPipe == 0 {
		return false
	}
	raw, err := file.SyscallConn()
	if err != nil {
		return false
	}
	_ = raw.Control(func(fd uintptr) { // it fails only for a closed file
		pipe := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		_, err := unix.Poll(pipe, 0)
		for errors.Is(err, unix.EINTR) {
			_, err = unix.Poll(pipe, 0)
		}
		open = err == nil && pipe[0].Revents&(unix.POLLHUP|unix.POLLNVAL) == 0
	})
	return open
}
