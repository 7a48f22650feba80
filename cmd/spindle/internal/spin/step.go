package spin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/signal-spindle/spindle/internal/pace"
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
		return 0, c.unlessOnce(step, unlessUnread(c.show(reply)))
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
	return 0, c.unlessOnce(step, errors.Join(c.show(reply), unlessUnread(printErr)))
}

// unlessOnce makes a warning of a once step's failure to print. An exit status would say that the step did not happen.
func (c Caller) unlessOnce(step Step, err error) error {
	if err != nil && step.Once {
		c.warn(fmt.Sprintf("the step %q is done, but its output could not be printed: %v", step.Name, err))
		return nil
	}
	return err
}

// unlessUnread forgives a reader, such as head, for leaving early.
func unlessUnread(err error) error {
	if errors.Is(err, syscall.EPIPE) {
		return nil
	}
	return err
}

// InStepVariable is set for a step's command.
const InStepVariable = "SIGNAL_IN_STEP"

// execute waits, as $(…) does, until the command has exited and its output is closed. If
// ctx ends, it sees that the command is told to stop. Its error is that of printing the output.
func (c Caller) execute(ctx context.Context, args []string) (spincall.Ending, error) {
	stdout, printer := &head{limit: spincall.MaxDataBytes}, &tolerant{to: c.Stdout}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append(cmd.Environ(), InStepVariable+"=1")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = c.Stdin, io.MultiWriter(stdout, printer), c.Stderr
	err := ctx.Err()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		c.warn(fmt.Sprint("cannot start the step's command: ", err))
		if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
			return spincall.Ending{Status: exitNotFound}, nil
		}
		return spincall.Ending{Status: exitCannotRun}, nil
	}
	defer context.AfterFunc(ctx, func() { c.passOnStop(cmd.Process) })()
	_ = cmd.Wait() // ProcessState says how it ended

	switch status := cmd.ProcessState.Sys().(syscall.WaitStatus); {
	case status.Signaled():
		return spincall.Ending{Status: exitKilled + int(status.Signal()), Interrupted: true}, printer.err
	case status.ExitStatus() != 0:
		// A signal to both processes can end the command before this one has heard of it.
		return spincall.Ending{Status: status.ExitStatus(), Interrupted: !pace.Sleep(ctx, signalsSettle)}, printer.err
	}
	return spincall.Ending{Stdout: stdout.kept}, printer.err
}

// signalsSettle is how far apart two processes may act on one signal.
const signalsSettle = 300 * time.Millisecond

// passOnStop sends the command SIGTERM, unless it is likely to have had one: a second would cut its clean-up short.
func (c Caller) passOnStop(command *os.Process) {
	time.Sleep(signalsSettle)
	if reply, err := c.ask(spincall.Request{Verb: spincall.AskStopping}); err != nil || !reply.Stopping {
		_ = command.Signal(syscall.SIGTERM) // it may have ended
	}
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
