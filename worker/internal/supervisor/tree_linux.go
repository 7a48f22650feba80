package supervisor

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const isSubreaper = true

// self still leads to this program after a deploy has replaced its file.
func self() (string, error) { return "/proc/self/exe", nil }

// takeCharge makes this process the parent of its descendants' orphans, and the death of its group.
func takeCharge() error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("become a subreaper: %w", err)
	}
	if err := tieGroup(); err != nil {
		return fmt.Errorf("tie a process group to its supervisor: %w", err)
	}
	return nil
}

// tieGroup has the kernel kill this process's group when it dies, for when the worker is killed
// with it. Commands inherit the reading end of a pipe whose other end only this process has. When
// that closes, the pipe signals its owner, which is the group, with the signal set for it.
func tieGroup() error {
	const clearOfScripts = 40 // which use descriptors up to 9, or let the shell choose
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return err
	}
	defer unix.Close(ends[0])
	inherited, err := unix.FcntlInt(uintptr(ends[0]), unix.F_DUPFD, clearOfScripts)
	if errors.Is(err, unix.EINVAL) { // the limit on descriptors is lower than that
		inherited, err = unix.Dup(ends[0])
	}
	for _, set := range [][2]int{{unix.F_SETOWN, -os.Getpid()}, {unix.F_SETSIG, int(unix.SIGKILL)}, {unix.F_SETFL, unix.O_ASYNC}} {
		if err == nil {
			_, err = unix.FcntlInt(uintptr(inherited), set[0], set[1])
		}
	}
	return err
}

// A tree finds the descendants of the supervisor.
type tree struct{}

// members has parents before their children.
func (tree) members() []process {
	own, _ := os.Readlink("/proc/self")
	children := childLister()
	return withDescendants(children(own), children)
}

// marked finds the processes that have a variable in their environment, and their descendants.
func marked(variable string) []process {
	var found []string
	for _, entry := range everyEntry() {
		if environment, _ := os.ReadFile("/proc/" + entry + "/environ"); bytes.Contains(environment, []byte(variable+"\x00")) {
			found = append(found, entry)
		}
	}
	return withDescendants(found, childLister())
}

// An entry is the name of a process's folder in /proc. It is the pid only if /proc is
// mounted from this process's own namespace.

func withDescendants(entries []string, children func(entry string) []string) (found []process) {
	for ; len(entries) > 0; entries = entries[1:] {
		if p, ok := describe(entries[0]); ok {
			found, entries = append(found, p), append(entries, children(entries[0])...)
		}
	}
	return found
}

// depth is how many namespaces below that of /proc this process is.
var depth = sync.OnceValue(func() int { return max(len(strings.Fields(readStatus("self")["NSpid"]))-1, 0) })

func describe(entry string) (p process, ok bool) {
	status := readStatus(entry)
	if pids := strings.Fields(status["NSpid"]); len(pids) > depth() {
		entry = pids[depth()]
	} else if depth() > 0 || status["Pid"] == "" {
		return process{}, false
	}
	p = process{name: status["Name"], zombie: strings.HasPrefix(status["State"], "Z") && status["Threads"] == "1"}
	p.pid, _ = strconv.Atoi(entry)
	p.group, _ = syscall.Getpgid(p.pid)
	return p, p.pid > 0
}

// readStatus returns no fields for a process that has gone.
func readStatus(entry string) map[string]string {
	text, _ := os.ReadFile("/proc/" + entry + "/status")
	fields := map[string]string{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(line, ":")
		fields[name] = strings.TrimSpace(value)
	}
	return fields
}

func everyEntry() (entries []string) {
	folders, _ := filepath.Glob("/proc/[0-9]*")
	for _, folder := range folders {
		entries = append(entries, filepath.Base(folder))
	}
	return entries
}

// childLister returns the way to list a process's children. A kernel built without
// CONFIG_PROC_CHILDREN has only the slow one, which reads every process.
func childLister() func(entry string) []string {
	if _, err := os.Stat("/proc/thread-self/children"); err == nil {
		return listedChildren
	}
	return scannedChildren()
}

func listedChildren(entry string) (children []string) {
	lists, _ := filepath.Glob("/proc/" + entry + "/task/*/children")
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		children = append(children, strings.Fields(string(text))...)
	}
	return children
}

func scannedChildren() func(entry string) []string {
	byParent := map[string][]string{}
	for _, entry := range everyEntry() {
		parent := readStatus(entry)["PPid"]
		byParent[parent] = append(byParent[parent], entry)
	}
	return func(entry string) []string { return byParent[entry] }
}
