package worker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/signal-spindle/spindle/internal/procgroup"
)

// A Command is a [Handler] that runs a program once for each signal.
//
// The program gets the payload on its standard input, and SIGNAL_ID,
// SIGNAL_QUEUE, SIGNAL_FINGERPRINT, SIGNAL_TARGET, SIGNAL_ATTEMPT, SIGNAL_FENCE,
// SIGNAL_OCCURRENCES and SIGNAL_STORM in its environment. Exit status 0 completes
// the signal, 65 fails it for good, and any other retries it, with the tail of
// its standard error as the cause.
//
// It runs in a process group of its own, which is killed when the program exits
// and when the worker dies. Cancelling sends the group SIGTERM, and SIGKILL after
// 10 s or half a heartbeat, whichever is less.
type Command struct {
	// Args is the program and its arguments. No shell reads them.
	Args []string
	// Env is the rest of the program's environment. Nothing is inherited, and
	// SPINDLE_MONGO_URI and SPINDLE_TOKEN are left out even if they are given.
	Env []string
	// Stdout and Stderr get the program's output, from many spins at once. Nil discards it.
	Stdout, Stderr io.Writer
}

const (
	// exitPermanent is EX_DATAERR of sysexits.h.
	exitPermanent = 65
	maxKillDelay  = 10 * time.Second
	// outputDelay is how long a process that has left the group may keep a pipe open.
	outputDelay = time.Second
)

// Validate reports whether the program can be found. [New] calls it.
func (c Command) Validate() error {
	if len(c.Args) == 0 {
		return errors.New("the command is empty")
	}
	if _, err := exec.LookPath(c.Args[0]); err != nil {
		return fmt.Errorf("cannot run the command: %w", err)
	}
	return nil
}

// Handle runs the program, and returns when its whole group has been killed.
func (c Command) Handle(ctx context.Context, spin *Spin) error {
	if len(c.Args) == 0 {
		return c.Validate()
	}
	stderr := &tail{through: c.Stderr}
	cmd := exec.Command(c.Args[0], c.Args[1:]...)
	cmd.Env = c.environment(spin)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(spin.Payload), c.Stdout, stderr
	cmd.WaitDelay = outputDelay
	group, err := procgroup.Start(cmd)
	if err != nil {
		return fmt.Errorf("start the command: %w", err)
	}
	defer group.Kill()

	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	select {
	case err = <-exited:
	case <-ctx.Done():
		group.Signal(syscall.SIGTERM)
		defer time.AfterFunc(spin.killDelay(), group.Kill).Stop()
		err = <-exited
	}
	return exitError(cmd.ProcessState, err, stderr.String())
}

// killDelay fits inside the heartbeat that a worker has left when it gives up.
func (s *Spin) killDelay() time.Duration {
	if s.active == nil {
		return maxKillDelay
	}
	return min(s.active.timing.Heartbeat/2, maxKillDelay)
}

func (c Command) environment(spin *Spin) []string {
	env := slices.DeleteFunc(slices.Clone(c.Env), func(variable string) bool {
		return strings.HasPrefix(variable, "SPINDLE_MONGO_URI=") || strings.HasPrefix(variable, "SPINDLE_TOKEN=")
	})
	return append(env,
		"SIGNAL_ID="+spin.ID,
		"SIGNAL_QUEUE="+spin.Queue,
		"SIGNAL_FINGERPRINT="+spin.Fingerprint,
		"SIGNAL_TARGET="+spin.Target,
		"SIGNAL_ATTEMPT="+strconv.Itoa(spin.Attempt),
		"SIGNAL_FENCE="+strconv.FormatInt(spin.Fence, 10),
		"SIGNAL_OCCURRENCES="+strconv.FormatInt(spin.Deduplication.OccurrenceCount, 10),
		"SIGNAL_STORM="+strconv.FormatBool(spin.Storm.IsStorm),
	)
}

// exitError goes by the exit status alone. Trouble in passing output on must not
// undo a success, or the work would be done again.
func exitError(state *os.ProcessState, waitErr error, stderr string) error {
	if state == nil {
		return Uncertain(fmt.Errorf("wait for the command: %w", waitErr))
	}
	if state.Success() {
		return nil
	}
	err := errors.New(strings.TrimSuffix(state.String()+": "+stderr, ": "))
	switch {
	case !state.Exited(): // killed by a signal, at who knows what point
		return Uncertain(err)
	case state.ExitCode() == exitPermanent:
		return Permanent(err)
	}
	return err
}
