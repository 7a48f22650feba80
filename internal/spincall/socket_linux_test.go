package spincall

import (
	"os"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAnotherUserIsRefusedEvenWithTheSecret(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can act as another user")
	}
	session := open(t, NewServer(10), says(""))
	defer session.Close()
	refusal := make(chan error)
	go func() {
		const nobody, unchanged = 65534, ^uintptr(0)
		runtime.LockOSThread() // the raw call changes this thread alone
		defer runtime.UnlockOSThread()
		_, _, _ = syscall.RawSyscall(syscall.SYS_SETRESUID, unchanged, nobody, unchanged)
		_, err := Dial(session.Variable())
		_, _, _ = syscall.RawSyscall(syscall.SYS_SETRESUID, unchanged, 0, unchanged)
		refusal <- err
	}()
	assert.ErrorContains(t, <-refusal, "this is user 65534")
}
