package mongod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/signal-spindle/spindle/internal/procgroup"
)

const (
	condaPackage = "mongodb=8.0"
	oldestMajor  = 7

	whatToInstall = `Install one of these, and try again:
  - MongoDB 7.0 or later, with mongod on PATH: https://www.mongodb.com/docs/manual/installation/
  - micromamba, mamba or conda, with which Spindle fetches MongoDB by itself: https://mamba.readthedocs.io/`
)

// ErrNotFound means that there is no mongod and no way to install one.
var ErrNotFound = errors.New("found no MongoDB to run")

// Find returns the path of a mongod: the one on PATH, or a copy in the user's
// cache. If need be it installs that copy from conda-forge, and shows how that
// goes on progress, which may be nil. Any number of processes may call it at once.
func Find(ctx context.Context, progress io.Writer) (string, error) {
	binary, pathErr := onPath(ctx)
	if pathErr == nil {
		return binary, nil
	}
	binary, cacheErr := inCache(ctx, cmp.Or(progress, io.Discard))
	if cacheErr == nil {
		return binary, nil
	}
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	return "", fmt.Errorf("%w: %w, and %w.\n%s", ErrNotFound, pathErr, cacheErr, whatToInstall)
}

func onPath(ctx context.Context) (string, error) {
	binary, err := exec.LookPath("mongod")
	if err != nil {
		return "", errors.New("mongod is not on PATH")
	}
	return binary, checkVersion(ctx, binary)
}

// checkVersion refuses a mongod that is too old, or cannot run on this machine.
func checkVersion(ctx context.Context, binary string) error {
	cmd := exec.CommandContext(ctx, binary, "--version")
	cmd.Env = append(os.Environ(), "GLIBC_TUNABLES="+GlibcTunables)
	out, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s does not run (%w: %s)", binary, err, firstLine(out))
	}
	var major, minor int
	_, version, _ := strings.Cut(string(out), "db version v")
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err == nil && major < oldestMajor {
		return fmt.Errorf("%s is version %d.%d, which is too old", binary, major, minor)
	}
	return nil
}

// A cachedCopy is the folder of a conda environment. An environment cannot be
// moved into place when finished, so a marker tells a whole one from the remains
// of an interrupted install.
type cachedCopy string

func (c cachedCopy) binary() string { return filepath.Join(string(c), "bin", "mongod") }
func (c cachedCopy) marker() string { return filepath.Join(string(c), ".complete") }

func (c cachedCopy) complete() bool {
	_, markerErr := os.Stat(c.marker())
	_, binaryErr := os.Stat(c.binary())
	return markerErr == nil && binaryErr == nil
}

func inCache(ctx context.Context, progress io.Writer) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("there is no cache folder to install it in (%w)", err)
	}
	c := cachedCopy(filepath.Join(cache, "spindle", "mongodb-8.0"))
	if c.complete() {
		return c.binary(), nil
	}
	var failures []error
	for _, name := range []string{"micromamba", "mamba", "conda"} {
		installer, err := exec.LookPath(name)
		if err != nil {
			continue
		}
		err = c.install(ctx, installer, progress)
		if err == nil {
			return c.binary(), nil
		}
		failures = append(failures, fmt.Errorf("installing it with %s failed: %w", name, err))
		if ctx.Err() != nil {
			break
		}
	}
	return "", cmp.Or(errors.Join(failures...), errors.New("there is no micromamba, mamba or conda to install it with"))
}

func (c cachedCopy) install(ctx context.Context, installer string, progress io.Writer) error {
	dir := string(c)
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	lock := flock.New(dir + ".lock")
	defer lock.Close()
	locked, err := lock.TryLock()
	if err == nil && !locked {
		fmt.Fprintln(progress, "Waiting for another process that is installing MongoDB")
		_, err = lock.TryLockContext(ctx, 100*time.Millisecond)
	}
	if err != nil || c.complete() {
		return err
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}

	fmt.Fprintf(progress, "Installing %s from conda-forge into %s (needed only once)\n", condaPackage, dir)
	cmd := exec.Command(installer, "create", "--yes", "--prefix", dir, "--override-channels", "--channel", "conda-forge", condaPackage)
	if err := runShowing(ctx, cmd, progress); err != nil {
		return err
	}
	if err := checkVersion(ctx, c.binary()); err != nil {
		return err
	}
	return os.WriteFile(c.marker(), nil, 0o644)
}

// runShowing runs a download with its output on progress. No part of it outlives
// ctx or this process, to go on writing behind the back of the next attempt.
func runShowing(ctx context.Context, cmd *exec.Cmd, progress io.Writer) error {
	var stderr strings.Builder
	cmd.Stdout, cmd.Stderr = progress, &stderr // a terminal stays one, for progress bars
	cmd.WaitDelay = time.Second
	group, err := procgroup.Start(cmd)
	if err != nil {
		return err
	}
	defer group.Kill()
	defer context.AfterFunc(ctx, group.Kill)()
	if err := cmd.Wait(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return cmp.Or(ctx.Err(), fmt.Errorf("%w: %s", err, strings.TrimSpace(stderr.String())))
	}
	return nil
}

func firstLine(output []byte) string {
	line, _, _ := strings.Cut(strings.TrimSpace(string(output)), "\n")
	return line
}
