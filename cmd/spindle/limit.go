package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/render"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

func (a *app) limitCommand() *cobra.Command {
	var (
		given          = wire.Values{}
		afresh, asJSON bool
		by             operator
	)
	cmd := &cobra.Command{
		Use:   "limit QUEUE",
		Short: "Set or show a queue's limits on concurrency and rate",
		Long: `Set a queue's limits, which hold across all its workers. With no flags, show them.

Only the limits that are given change. --clear removes all the others. No limit
can be zero: to stop a queue, pause it.`,
		Example: `  spindle limit mail --concurrency 20 --rate 10/s --burst 5
  spindle limit mail --group-concurrency 2    # for each --group, too
  spindle limit mail
  spindle limit mail --clear`,
		Args:              exactlyOne("a queue's name"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, queue := cmd.Context(), args[0]
			if err := (store.Request{Queue: queue}).Validate(); err != nil {
				return usageError{err}
			}
			if _, err := wire.ParseLimits(given, store.Limits{}); err != nil {
				return flagError(err)
			}
			changes := afresh || len(given) > 0
			if by.reason != "" && !changes {
				return usage("--reason needs a change: give a limit, or --clear")
			}
			return a.withStore(ctx, func(st *store.Store) error {
				if changes {
					limits, err := newLimits(ctx, st, queue, given, afresh)
					if err == nil {
						_, err = by.act(ctx, st, store.Decision{Action: store.ActionSetLimits, Queues: args, Limits: limits})
					}
					if err != nil {
						return flagError(err)
					}
				}
				limits, err := st.Limits(ctx, queue)
				switch {
				case err != nil:
					return err
				case asJSON:
					return render.JSON(os.Stdout, limits)
				}
				_, err = fmt.Print(render.Limits(limits, time.Now()))
				return err
			})
		},
	}
	for _, field := range wire.LimitFields {
		param := wire.Param{Name: field.Name}
		cmd.Flags().Var(&textFlag{set: func(text string) error { return given.Add(param, text) }}, wire.FlagName(field.Name), field.Usage)
	}
	cmd.Flags().BoolVar(&afresh, "clear", false, "remove every limit that is not given")
	by.addFlag(cmd.Flags())
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the limits as JSON")
	return cmd
}

// heldBack returns a function that says why a limit or a throttle keeps a signal back. So that a long
// list stays quick, it asks once for each group of a queue, and about only so many. The answer is
// an aside: after an error there is none.
func (a *app) heldBack(ctx context.Context, st *store.Store) func(store.Signal) string {
	const mostGroups = 1000
	type group struct{ queue, name string }
	reasons, failed := map[group]string{}, false
	return func(s store.Signal) string {
		if s.Phase != store.Pending || s.RunAt.After(time.Now()) {
			return ""
		}
		key := group{s.Queue, s.Group}
		if _, asked := reasons[key]; !asked && !failed && len(reasons) < mostGroups {
			reason, err := st.HeldBack(ctx, s)
			if err != nil {
				a.log.Warn().Err(err).Msg("cannot tell whether limits hold signals back")
			}
			reasons[key], failed = reason, err != nil
		}
		return reasons[key]
	}
}

// newLimits has the limits that are given, and the queue's others unless it starts afresh.
func newLimits(ctx context.Context, st *store.Store, queue string, given wire.Values, afresh bool) (store.Limits, error) {
	if afresh {
		return wire.ParseLimits(given, store.Limits{})
	}
	current, err := st.Limits(ctx, queue)
	if err != nil {
		return store.Limits{}, err
	}
	return wire.ParseLimits(given, current.Limits)
}
