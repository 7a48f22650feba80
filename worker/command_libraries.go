package worker

import (
	"context"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

// loadablePrograms remembers the programs whose shared libraries were all found. One that lacks
// a library starts, and fails just as it might after doing its work, so that must be known before.
type loadablePrograms struct {
	// files maps a program and its linker's variables to the files that it needs.
	files sync.Map
}

// A knownFile is a file as it was when it was checked.
type knownFile struct {
	path string
	os.FileInfo
}

func (f knownFile) changed() bool {
	now, err := os.Stat(f.path)
	return err != nil || !os.SameFile(f.FileInfo, now) || !f.ModTime().Equal(now.ModTime())
}

var (
	// unloadable matches the lines in which the linkers of glibc and musl give up.
	unloadable = regexp.MustCompile("(?m)^.*(error while loading shared libraries|: version `.*' not found|=> not found|Error loading shared library|Error relocating).*")
	library    = regexp.MustCompile(`=> (/.*) \(0x`)
)

// check asks the program's linker, as ldd does, unless nothing has changed since it last did.
func (l *loadablePrograms) check(program string, env []string) error {
	env = slices.DeleteFunc(slices.Clone(env), func(variable string) bool { return !strings.HasPrefix(variable, "LD_") })
	key := strings.Join(append(env, program), "\x00")
	if files, ok := l.files.Load(key); ok && !slices.ContainsFunc(files.([]knownFile), knownFile.changed) {
		return nil
	}
	listing := listLibraries(program, env)
	if cause := unloadable.FindString(listing); cause != "" {
		return fmt.Errorf("%s cannot be loaded: %s", program, strings.TrimSpace(cause))
	}
	var files []knownFile
	for _, match := range append(library.FindAllStringSubmatch(listing, -1), []string{1: program}) {
		if info, err := os.Stat(match[1]); err == nil {
			files = append(files, knownFile{match[1], info})
		}
	}
	l.files.Store(key, files)
	return nil
}

// listLibraries returns what the program's dynamic linker says of it, or "" if it has none. It runs none of its code.
func listLibraries(program string, env []string) string {
	program, _ = filepath.EvalSymlinks(program) // its libraries may be beside the real file
	program, _ = filepath.Abs(program)
	binary, err := elf.Open(program)
	if err != nil {
		return ""
	}
	defer binary.Close()
	i := slices.IndexFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
	if i < 0 {
		return ""
	}
	name, _ := io.ReadAll(binary.Progs[i].Open())
	linker := strings.TrimRight(string(name), "\x00")
	if !strings.HasPrefix(filepath.Base(linker), "ld") {
		return ""
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	list := exec.CommandContext(ctx, linker, "--list", program)
	list.Env = append([]string{}, env...) // nil would inherit
	output, _ := list.CombinedOutput()    // its text says more than its status
	return string(output)
}
