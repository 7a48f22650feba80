package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/worker/internal/supervisor"
)

// A Command is a [Handler] that runs a program once for each signal.
//
// The program gets the payload on its standard input, and SIGNAL_ID,
// SIGNAL_QUEUE, SIGNAL_FINGERPRINT, SIGNAL_TARGET, SIGNAL_ATTEMPT, SIGNAL_FENCE,
// SIGNAL_OCCURRENCES and SIGNAL_STORM in its environment. Exit status 0 completes
// the signal, 65 fails it for good, and any other retries it, with the tail of
// its standard error as the cause. If a signal kills it, or it exits with 129 to
// 159 as a shell does whose child was killed, the error is [Uncertain].
//
// Every ending but success ends all of the program's descendants, whatever groups or
// sessions they have made. They get SIGTERM, and SIGKILL after 10 s or half a heartbeat,
// whichever is less. If the worker dies, they get SIGKILL at once. After a success, what is
// left in the program's process group is killed, and what has left the group goes on.
//
// A supervisor sees to that. It is your own executable, started again: the initialisers of
// some of the packages that you import run in it, but nothing of package main does.
//
// If the program cannot be started, the pool treats that as [NotStarted]. But if another
// handler calls Handle, the pool cannot know what that had done by then, and sends an
// at-most-once signal to review.
type Command struct {
	// Args is the program and its arguments. No shell reads them.
	Args []string
	// Env is the rest of the program's environment. Nothing is inherited, and
	// SPINDLE_MONGO_URI and SPINDLE_TOKEN are left out even if they are given.
	Env []string
	// Stdout and Stderr get the program's output, from many spins at once. Nil discards it.
	// If they fail, the output is lost and the program goes on.
	Stdout, Stderr io.Writer
}

const maxKillDelay = 10 * time.Second

// commandState is what a pool keeps between the spins of any Command.
type commandState struct {
	supervisors *supervisor.Set
	loadable    loadablePrograms
}

func newCommandState() *commandState { return &commandState{supervisors: supervisor.NewSet()} }

// Handle runs the program, and returns when all that must end with it has.
func (c Command) Handle(ctx context.Context, spin *Spin) error {
	variables, err := variablesOf(spin)
	if err != nil {
		return Permanent(err)
	}
	var shared *commandState
	if spin.active != nil {
		shared = spin.active.pool.commands
	} else {
		shared = newCommandState()
		defer shared.supervisors.Close()
	}
	path, err := c.find(&shared.loadable)
	if err != nil {
		return c.notStarted(err)
	}

	stderr := &tail{through: newOutlet(ctx, c.Stderr)}
	exit, err := shared.supervisors.Run(ctx,
		supervisor.Job{Path: path, Args: c.Args, Env: c.environment(variables), Stdin: spin.Payload, Grace: spin.killDelay()},
		supervisor.Watcher{Stdout: newOutlet(ctx, c.Stdout), Stderr: stderr, Stuck: spin.active.noteSurvivors})
	switch {
	case errors.Is(err, supervisor.ErrNotStarted):
		return c.notStarted(err)
	case err != nil:
		return Uncertain(err)
	}
	spin.active.noteExit(exit)
	return c.exitError(exit, stderr.String(), &shared.loadable)
}

// killDelay fits inside the heartbeat that a worker has left when it gives up.
func (s *Spin) killDelay() time.Duration {
	if s.active == nil {
		return maxKillDelay
	}
	return min(s.active.timing.Heartbeat/2, maxKillDelay)
}

// maxVariableBytes is far more than a submission can make, and less than any system refuses.
const maxVariableBytes = 8 << 10

// variablesOf returns an error for a signal that no program could be started on.
func variablesOf(spin *Spin) ([]string, error) {
	variables := []string{
		"SIGNAL_ID=" + spin.ID,
		"SIGNAL_QUEUE=" + spin.Queue,
		"SIGNAL_FINGERPRINT=" + spin.Fingerprint,
		"SIGNAL_TARGET=" + spin.Target,
		"SIGNAL_ATTEMPT=" + strconv.Itoa(spin.Attempt),
		"SIGNAL_FENCE=" + strconv.FormatInt(spin.Fence, 10),
		"SIGNAL_OCCURRENCES=" + strconv.FormatInt(spin.Deduplication.OccurrenceCount, 10),
		"SIGNAL_STORM=" + strconv.FormatBool(spin.Storm.IsStorm),
	}
	for _, variable := range variables {
		if len(variable) > maxVariableBytes || strings.ContainsRune(variable, 0) {
			return nil, fmt.Errorf("cannot start the command on this signal: %s is too long, or has a NUL character", nameOf(variable))
		}
	}
	return variables, nil
}

func nameOf(variable string) string {
	name, _, _ := strings.Cut(variable, "=")
	return name
}

// environment has each variable once, with the last value that it is given.
func (c Command) environment(variables []string) (env []string) {
	skip := map[string]bool{"SPINDLE_MONGO_URI": true, "SPINDLE_TOKEN": true}
	for _, variable := range slices.Backward(slices.Concat(c.Env, variables)) {
		if name := nameOf(variable); !skip[name] {
			env, skip[name] = append(env, variable), true
		}
	}
	slices.Reverse(env)
	return env
}
