package worker

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// The file that does a command's work is often one of its arguments. Only the common forms
// are known here: to take any other argument for that file could stop a sound worker.

var (
	// shellLike interpreters may have plainFlags before their script, and otherInterpreter ones have it first.
	shellLike        = regexp.MustCompile(`^((a|ba|da|k|z)?sh|python[0-9.]*)$`)
	plainFlags       = regexp.MustCompile(`^-[euxB]+$`)
	otherInterpreter = regexp.MustCompile(`^(perl|ruby|php|node)$`)
)

// script returns the file that a command such as "python3 handler.py" runs, or "" if it is no such command.
func (c Command) script() string {
	program, args := filepath.Base(c.Args[0]), c.Args[1:]
	for len(args) > 0 && shellLike.MatchString(program) && plainFlags.MatchString(args[0]) {
		args = args[1:]
	}
	switch {
	case len(args) == 0, strings.IndexAny(args[0], "-+") == 0:
	case program == "node" && filepath.Ext(args[0]) == "": // node would add one
	case shellLike.MatchString(program), otherInterpreter.MatchString(program):
		return args[0]
	}
	return ""
}

func (c Command) checkScript() error {
	script := c.script()
	if script == "" {
		return nil
	}
	err := unix.Access(c.inDir(script), unix.R_OK)
	if err == nil || filepath.Base(script) == script && c.searchPath(script) != "" { // bash looks there too
		return nil
	}
	return fmt.Errorf("its script, %s: %w", script, err)
}

var (
	// A launcher runs the rest of its arguments, once its launcherOptions are over.
	launcher        = regexp.MustCompile(`^(env|nice|nohup|setsid|stdbuf|timeout)$`)
	launcherOptions = regexp.MustCompile(`^([0-9.]+[smhd]?|-[knsw]|-[ioe]\w+|-[0-9]+|--(foreground|preserve-status|wait|(kill-after|signal)=\w+)|KILL|TERM|INT|[A-Z_]+=.*)$`)
	// onePath matches a line for sh -c that only runs one file.
	onePath = regexp.MustCompile(`^(?:exec )?([\w.-]*/[\w./-]+)$`)
)

// checkLaunched checks what a command such as "timeout 60 ./handler.sh" goes on to run.
func (c Command) checkLaunched() error {
	program, args := filepath.Base(c.Args[0]), c.Args[1:]
	switch {
	case launcher.MatchString(program):
		for len(args) > 0 && launcherOptions.MatchString(args[0]) {
			if strings.Contains(args[0], "=") && args[0][0] != '-' {
				c.Env = append(slices.Clip(c.Env), args[0])
			}
			args = args[1:]
		}
	case shellLike.MatchString(program) && strings.HasSuffix(program, "sh") && len(args) > 1 && args[0] == "-c" && onePath.MatchString(args[1]):
		args = onePath.FindStringSubmatch(args[1])[1:]
	default:
		return nil
	}
	if len(args) == 0 || strings.HasPrefix(args[0], "-") || strings.Contains(args[0], "=") {
		return nil
	}
	c.Args = args
	if strings.Contains(args[0], "/") {
		path, err := c.lookPath(args[0])
		if err != nil {
			return err
		}
		if _, err := c.programOf(path); err != nil && !errors.Is(err, errNoInterpreter) { // a launcher gives that to sh
			return err
		}
	}
	return cmp.Or(c.checkScript(), c.checkLaunched())
}
