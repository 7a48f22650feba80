package spin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os/exec"
	"syscall"
	"unicode/utf8"

	"github.com/signal-spindle/spindle/internal/spincall"
)

// A Step is a command that is not run again once it has succeeded.
type Step struct {
	Name string
	// Once says that it is not run again either if its ending is unknown.
	Once bool
	Args []string
}

// The exit statuses that a shell gives.
const (
	exitCannotRun, exitNotFound = 126, 127
	// exitKilled is added to the number of the signal.
	exitKilled = 128
)

// Run runs a step's command, or prints what that printed when it succeeded. It returns the
// command's exit status, or an error if the step was refused or its success was not stored.
func (c Caller) Run(ctx context.Context, step Step) (status int, err error) {
	if !utf8.ValidString(step.Name) { // JSON would make different names the same
		return 0, errors.New("a step's name must be valid UTF-8")
	}
	req := spincall.Request{Verb: spincall.Step, Text: step.Name}
	if step.Once {
		req.Verb = spincall.StepOnce
	}
	client, err := spincall.Dial(c.Variable)
	if err != nil {
		return 0, err
	}
	defer client.Close()
	reply, err := client.Ask(req)
	if err != nil {
		return 0, err
	}
	if !reply.Run {
		return 0, unlessUnread(c.show(reply))
	}

	ending, printErr := c.execute(ctx, step.Args)
	reply, err = client.End(ending)
	switch {
	case ending.Status != 0:
		if err != nil {
			c.warn(err.Error())
		}
		return ending.Status, nil
	case err != nil:
		return 0, err
	}
	return 0, errors.Join(c.show(reply), unlessUnread(printErr))
}

// unlessUnread forgives a reader, such as head, for leaving early.
func unlessUnread(err error) error {
	if errors.Is(err, syscall.EPIPE) {
		return nil
	}
	return err
}

// execute waits, as $(…) does, until the command has exited and its output is closed. If
// ctx ends, it sends the command SIGTERM. Its error is that of printing the output.
func (c Caller) execute(ctx context.Context, args []string) (spincall.Ending, error) {
	stdout, printer := &head{limit: spincall.MaxDataBytes}, &tolerant{to: c.Stdout}
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = c.Stdin, io.MultiWriter(stdout, printer), c.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := cmd.Start(); err != nil {
		c.warn(fmt.Sprint("cannot start the step's command: ", err))
		if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
			return spincall.Ending{Status: exitNotFound}, nil
		}
		return spincall.Ending{Status: exitCannotRun}, nil
	}
	_ = cmd.Wait() // ProcessState says how it ended

	switch status := cmd.ProcessState.Sys().(syscall.WaitStatus); {
	case status.Signaled():
		return spincall.Ending{Status: exitKilled + int(status.Signal()), Interrupted: true}, printer.err
	case status.ExitStatus() != 0:
		return spincall.Ending{Status: status.ExitStatus(), Interrupted: ctx.Err() != nil}, printer.err
	}
	return spincall.Ending{Stdout: stdout.kept}, printer.err
}

// A tolerant writer keeps its first error to itself, so that a step is not cut short by whoever reads its output.
type tolerant struct {
	to  io.Writer
	err error
}

func (t *tolerant) Write(p []byte) (int, error) {
	if t.err == nil {
		_, t.err = t.to.Write(p)
	}
	return len(p), nil
}
