package worker

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"
)

// Validate reports whether the program can be started, as far as can be told without
// starting it. [New] calls it, and so does every spin.
func (c Command) Validate() error {
	_, err := c.find()
	return err
}

// find returns the program's path. An interpreter that cannot run its script still starts,
// and fails in a way that looks like the script's own, so find looks for those causes too.
func (c Command) find() (path string, err error) {
	if len(c.Args) == 0 {
		return "", errors.New("the command is empty")
	}
	if slices.ContainsFunc(slices.Concat(c.Args, c.Env), func(text string) bool { return strings.ContainsRune(text, 0) }) {
		return "", errors.New("cannot run the command: an argument or a variable has a NUL character")
	}
	path, err = exec.LookPath(c.Args[0])
	if err == nil {
		err = errors.Join(c.checkFirstLine(path), c.checkScript())
	}
	if err != nil {
		return "", fmt.Errorf("cannot run the command: %w", err)
	}
	return path, nil
}

// firstLineBytes is as much as Linux reads.
const firstLineBytes = 256

func (c Command) checkFirstLine(path string) error {
	file, err := os.Open(path)
	if err != nil { // a program need not be readable
		return nil
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, firstLineBytes))
	line, _, _ := bytes.Cut(start, []byte("\n"))
	interpreter, isScript := strings.CutPrefix(string(line), "#!")
	switch {
	case isScript:
		if err := c.checkInterpreter(interpreter); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	case bytes.HasPrefix(line, []byte("\ufeff")), bytes.HasPrefix(line, []byte("\xff\xfe")), bytes.HasPrefix(line, []byte("\xfe\xff")):
		return fmt.Errorf("%s begins with a byte order mark: save it as UTF-8 without one", path)
	case !bytes.ContainsRune(start, 0) && utf8.Valid(line):
		return fmt.Errorf("%s is not a program, and does not begin with a line such as #!/bin/sh", path)
	}
	return nil
}

// survivesCRLF matches the first lines whose program passes over a carriage return.
var survivesCRLF = regexp.MustCompile(`/(env +-S|(perl|ruby)\S* +-)`)

// checkInterpreter checks what follows a script's #!.
func (c Command) checkInterpreter(line string) error {
	words := strings.Fields(line)
	switch {
	case strings.ContainsRune(line, '\r') && !survivesCRLF.MatchString(line):
		return errors.New("it has Windows line endings (CRLF), so its #! line ends in a carriage return: convert it, as with dos2unix")
	case len(words) == 0:
		return errors.New("its #! line names no interpreter")
	}
	if _, err := exec.LookPath(words[0]); err != nil && filepath.IsAbs(words[0]) {
		return fmt.Errorf("its interpreter: %w", err)
	}
	if filepath.Base(words[0]) != "env" {
		return nil
	}
	words = slices.DeleteFunc(words[1:], func(word string) bool { return word == "-S" })
	if len(words) > 0 && !strings.ContainsAny(words[0], `=/$"'`) && words[0][0] != '-' && !c.isOnPath(words[0]) {
		return fmt.Errorf("its interpreter, %q, is not in the command's PATH", words[0])
	}
	return nil
}

// isOnPath reports whether the program would find a file by searching its own PATH.
func (c Command) isOnPath(name string) bool {
	path := "/usr/local/bin:/bin:/usr/bin"
	for _, variable := range c.Env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			path = value
		}
	}
	return slices.ContainsFunc(strings.Split(path, ":"), func(folder string) bool {
		_, err := os.Stat(filepath.Join(folder, name))
		return err == nil
	})
}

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
	err := unix.Access(script, unix.R_OK)
	if err == nil || filepath.Base(script) == script && c.isOnPath(script) { // bash looks there too
		return nil
	}
	return fmt.Errorf("its script, %s: %w", script, err)
}
