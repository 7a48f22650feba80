// Spindle hands signals, units of work, to a fleet of workers through MongoDB.
// Run "spindle --help" for the commands.
//
// This package is wiring only, and the one place that reads the environment or
// catches OS signals.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/settings"
	"github.com/signal-spindle/spindle/internal/text"
)

const (
	exitFailed = 1
	exitUsage  = 2
)

func main() {
	a := &app{}
	cmd, err := a.rootCommand().ExecuteContextC(untilSignalled())
	if err == nil {
		return
	}
	exit, chosen := errors.AsType[exitError](err)
	if !chosen || exit.cause != nil {
		fmt.Fprintln(os.Stderr, "spindle:", text.EscapeLines(settings.Brief(err)))
	}
	if chosen {
		os.Exit(exit.status)
	}
	if _, ok := errors.AsType[*settings.Error](err); ok {
		os.Exit(exitUsage)
	}
	// What fails before a command has started is cobra's refusal of the arguments.
	if _, ok := errors.AsType[usageError](err); ok || !a.started {
		fmt.Fprintf(os.Stderr, "See '%s --help'.\n", cmd.CommandPath())
		os.Exit(exitUsage)
	}
	os.Exit(exitFailed)
}

// A usageError is a mistake in the command line.
type usageError struct{ error }

func usage(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// An exitError chooses the exit status. With no cause, nothing is printed.
type exitError struct {
	status int
	cause  error
}

func (e exitError) Error() string { return fmt.Sprint(e.cause) }

// echo is how soon a second signal is the first one again: timeout(1), for one,
// signals its child and then the child's whole group.
const echo = 50 * time.Millisecond

// untilSignalled returns a context that ends at the first SIGINT, SIGTERM or SIGHUP.
// A second SIGINT or SIGTERM exits at once; child processes die with this one.
func untilSignalled() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	// A terminal that closes may send this more than once. Under nohup it stays ignored.
	hangUps := make(chan os.Signal, 1)
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(hangUps, syscall.SIGHUP)
	}
	go func() {
		select {
		case <-signals:
		case <-hangUps:
			cancel(errors.New("interrupted"))
			<-signals // which may come with it, as from a service manager
		}
		cancel(errors.New("interrupted"))
		for first := time.Now(); time.Since(first) < echo; {
			<-signals
		}
		fmt.Fprintln(os.Stderr, "spindle: interrupted again: exiting without draining")
		os.Exit(exitFailed)
	}()
	return ctx
}
