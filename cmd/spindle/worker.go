package main

import (
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/dev/simulate"
	"github.com/signal-spindle/spindle/cmd/spindle/internal/settings"
	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
)

func (a *app) workerCommand() *cobra.Command {
	var (
		id     string
		queues []string
		sleep  time.Duration
	)
	cmd := &cobra.Command{
		Use:   "worker [flags] -- CMD...",
		Short: "Run a command once for each signal",
		Long: `Run CMD once for each signal, directly and not by a shell.

CMD gets the payload on stdin, and SIGNAL_ID, SIGNAL_QUEUE, SIGNAL_FINGERPRINT,
SIGNAL_TARGET, SIGNAL_ATTEMPT, SIGNAL_FENCE, SIGNAL_OCCURRENCES and SIGNAL_STORM
in its environment. Exit status 0 completes the signal, 65 fails it for good,
and any other retries it. If CMD cannot be started, the worker gives the signal
back, and claims no more until it can be.

Unless CMD succeeds, all its descendants are ended with it. After a success, only
those that have left its process group go on.

With --simulate the worker only sleeps. A payload can override that:
{"simulate": {"sleep": "5s", "fail": true}}.`,
		Example: `  spindle worker --queue remediate --concurrency 32 -- ./handler.sh
  spindle worker --queue demo --simulate 2s`,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var handler worker.Handler = simulate.Handler(sleep)
			switch simulated := cmd.Flags().Changed("simulate"); {
			case !simulated && len(args) == 0:
				return usage("worker needs a command to run for each signal, as in: spindle worker -- ./handler.sh")
			case !simulated:
				handler, err = commandHandler(cmd, args)
				if err != nil {
					return err
				}
			case len(args) > 0:
				return usage("--simulate replaces the command: give only one of them")
			case len(queues) == 0:
				return usage("--simulate completes signals without doing their work, so it demands an explicit --queue")
			case sleep < 0:
				return usage("--simulate must not be negative")
			}
			cfg, err := a.settings.Worker(id, queues)
			if err != nil {
				return err
			}
			cfg.Logger, cfg.Registerer = a.log, a.registry
			return a.daemon(cmd.Context(), settings.MetricsOff, func(st *store.Store) (service, error) {
				pool, err := worker.New(st, cfg, handler)
				return service{pool.Run, pool.Ready}, err
			})
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVarP(&queues, "queue", "q", nil, "serve this `QUEUE`; repeatable (default \"default\")")
	flags.StringVar(&id, "id", "", "the worker's `NAME` (default: host, process id and random letters)")
	flags.DurationVar(&sleep, "simulate", 0, "sleep for `DURATION` in place of a command")
	settingFlag(flags, "concurrency", "N", "spins at once")
	settingFlag(flags, "max-run", "DURATION", "the limit of one spin")
	settingFlag(flags, "drain", "DURATION", "how long spins may go on at shutdown")
	settingFlag(flags, "metrics-listen", "HOST:PORT", "serve metrics and probes")
	return cmd
}

// commandHandler runs args, which must follow "--" lest their flags be taken for ours.
func commandHandler(cmd *cobra.Command, args []string) (worker.Handler, error) {
	if cmd.ArgsLenAtDash() != 0 {
		return nil, usage("unexpected argument %q: the command goes after --, as in: %s -- ./handler.sh", args[0], cmd.CommandPath())
	}
	command := worker.Command{Args: args, Env: os.Environ(), Stdout: os.Stdout, Stderr: os.Stderr}
	if err := command.Validate(); err != nil {
		return nil, usageError{err}
	}
	return command, nil
}
