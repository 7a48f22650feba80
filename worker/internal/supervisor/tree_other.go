//go:build !linux

package supervisor

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
)

const isSubreaper = false

func self() (string, error) { return os.Executable() }

func takeCharge() error { return nil }

// A tree finds the supervisor's group, and whatever it can trace to that. It remembers the
// groups that it has found, since the end of a parent cuts its children off.
type tree struct{ groups map[int]bool }

func (t *tree) members() (found []process) {
	if t.groups == nil {
		t.groups = map[int]bool{os.Getpid(): true}
	}
	ps := exec.Command("/bin/ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid=", "-o", "stat=", "-o", "comm=")
	listing, err := ps.Output()
	if err != nil {
		return nil
	}
	isMember := map[int]bool{os.Getpid(): true}
	for grew := true; grew; {
		grew = false
		for line := range strings.Lines(string(listing)) {
			var p process
			var parent int
			var state string
			_, _ = fmt.Sscan(line, &p.pid, &parent, &p.group, &state, &p.name)
			if !isMember[p.pid] && p.pid != ps.Process.Pid && state != "" && state[0] != 'Z' && (isMember[parent] || t.groups[p.group]) {
				found, isMember[p.pid], t.groups[p.group], grew = append(found, p), true, true, true
			}
		}
	}
	return found
}

// marked finds nothing, since only Linux shows another process's environment.
func marked(string) []process { return nil }
