package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/send"
	"github.com/signal-spindle/spindle/store"
)

func (a *app) sendCommand() *cobra.Command {
	var (
		request store.Request
		timeout time.Duration
		session = send.Session{Stdout: os.Stdout, Stderr: os.Stderr}
		fields  = requestFlags(&request)
	)
	cmd := &cobra.Command{
		Use:   "send [FILE|-]",
		Short: "Submit signals from a file or from flags",
		Long: `Submit a JSON object, a JSON array or JSON Lines from FILE, or from stdin for -.
With no FILE, submit one signal made of the flags; with one, they are defaults.

A record's fields are all optional: queue, payload, fingerprint, target,
priority, delay or runAt, maxAttempts, atMostOnce, cooldown and occurredAt.
A bad record is reported with its line; the others are stored, and the exit
status is 1.`,
		Example: `  spindle send --queue remediate --fingerprint disk-full/db-1 --payload '{"host": "db-1"}'
  spindle send signals.jsonl --wait
  tail -f events.jsonl | spindle send --queue events -`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch err := request.Validate(); {
			case err != nil:
				return flagError(err)
			case request.MaxAttempts == 0:
				return usage("--max-attempts must be 1 or more, not 0")
			case cmd.Flags().Changed("timeout") && (!session.WillWait || timeout <= 0):
				return usage("--timeout must be above zero, and needs --wait")
			}
			file, size, err := a.openInput(args, fields)
			if err != nil {
				return err
			}
			if file != nil {
				defer file.Close()
			}
			// On one terminal, a bar would tear the lines of JSON.
			session.Progress = isTerminal(os.Stderr) && (!session.JSON || !isTerminal(os.Stdout))

			ctx := cmd.Context()
			err = a.withStore(ctx, func(st *store.Store) (err error) {
				if session.Store = st; file == nil {
					err = session.SendOne(ctx, request)
				} else {
					err = session.SendAll(ctx, file, size, request)
				}
				if timeout > 0 {
					var cancel context.CancelFunc
					ctx, cancel = context.WithTimeoutCause(ctx, timeout, fmt.Errorf("--timeout of %v passed", timeout))
					defer cancel()
				}
				return errors.Join(err, session.Wait(ctx, a.log))
			})
			if session.Store == nil {
				return fmt.Errorf("%w\nNothing was submitted", err)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.AddFlagSet(fields)
	flags.BoolVar(&session.WillWait, "wait", false, "wait for the outcomes, and exit with 1 unless all complete")
	flags.DurationVar(&timeout, "timeout", 0, "with --wait, give up after this `DURATION`")
	flags.BoolVar(&session.JSON, "json", false, "print a line of JSON for each record and each outcome")
	return cmd
}

// requestFlags has a flag for each field of a submission.
func requestFlags(r *store.Request) *pflag.FlagSet {
	flags := pflag.NewFlagSet("request", pflag.ContinueOnError)
	layouts := []string{time.RFC3339Nano}
	flags.StringVarP(&r.Queue, "queue", "q", "default", "the signal's `QUEUE`")
	flags.Var((*jsonValue)(&r.Payload), "payload", "the `JSON` that the handler gets")
	flags.StringVar(&r.Fingerprint, "fingerprint", "", "signals with the same `TEXT` are duplicates while one is active")
	flags.StringVar(&r.Target, "target", "", "signals with the same `NAME` never spin at once")
	flags.IntVar(&r.Priority, "priority", 0, "`N` from -100 to 100; higher goes first")
	flags.DurationVar(&r.Delay, "delay", 0, "put the work off for this `DURATION`")
	flags.TimeVar(&r.RunAt, "run-at", time.Time{}, layouts, "put the work off until this RFC 3339 `TIME`")
	flags.IntVar(&r.MaxAttempts, "max-attempts", 5, "let `N` spins fail at most")
	flags.BoolVar(&r.AtMostOnce, "at-most-once", false, "forbid a second spin, unless an operator asks for one")
	flags.DurationVar(&r.Cooldown, "cooldown", 0, "absorb duplicates for this `DURATION` after a success")
	flags.TimeVar(&r.OccurredAt, "occurred-at", time.Time{}, layouts, "the RFC 3339 `TIME` when the incident began")
	return flags
}

// A jsonValue is a flag's bytes as they were given. The store judges them.
type jsonValue []byte

func (v *jsonValue) String() string { return string(*v) }
func (v *jsonValue) Type() string   { return "JSON" }

func (v *jsonValue) Set(text string) error {
	*v = []byte(text)
	return nil
}

// openInput returns the file to send and its size, if it has one. The file is
// nil if the flags are the signal.
func (a *app) openInput(args []string, fields *pflag.FlagSet) (*os.File, int64, error) {
	described := false
	fields.VisitAll(func(flag *pflag.Flag) { described = described || flag.Changed })

	file := os.Stdin
	if len(args) > 0 && args[0] != "-" {
		var err error
		if file, err = os.Open(args[0]); err != nil {
			return nil, 0, err
		}
	}
	info, err := file.Stat()
	if err != nil {
		return nil, 0, err
	}
	switch redirected := info.Mode()&os.ModeCharDevice == 0; {
	case info.IsDir():
		return nil, 0, fmt.Errorf("%s is a folder, not a file", file.Name())
	case len(args) == 0 && described:
		if redirected && !fields.Changed("payload") {
			a.log.Warn().Msg("sending one signal made of the flags; to send standard input, add the argument -")
		}
		return nil, 0, nil
	case len(args) == 0 && !redirected:
		return nil, 0, usage("send needs a FILE, - for standard input, or a signal's flags such as --payload")
	case info.Mode().IsRegular():
		return file, info.Size(), nil
	}
	return file, 0, nil
}
