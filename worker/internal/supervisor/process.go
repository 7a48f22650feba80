package supervisor

import (
	"fmt"
	"syscall"
)

// A process is one of a command's tree.
type process struct {
	pid, group int
	name       string
	zombie     bool
}

func send(sig syscall.Signal, to []process) {
	for _, p := range to {
		_ = syscall.Kill(p.pid, sig) // it has ended, or will show as a survivor
	}
}

// namesOf names the first few of processes that are running, for a log.
func namesOf(processes []process) (names []string) {
	const most = 10
	for _, p := range processes {
		if !p.zombie && len(names) < most {
			names = append(names, fmt.Sprintf("%s (%d)", p.name, p.pid))
		}
	}
	return names
}
