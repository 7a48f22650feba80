package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/render"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

func (a *app) showCommand() *cobra.Command {
	var asJSON, full bool
	cmd := &cobra.Command{
		Use:               "show ID",
		Short:             "Show a signal, with its history, actions, steps, output and payload",
		Example:           `  spindle show 01JD3Z8Q4N5X6Y7Z8A9BCDEFGH`,
		Args:              exactlyOne("a signal's ID"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withStore(cmd.Context(), func(st *store.Store) error {
				signal, err := st.Get(cmd.Context(), wire.ID(args[0]))
				switch {
				case errors.Is(err, store.ErrNotFound):
					return fmt.Errorf("%w: %q; it may have expired, or been deleted", store.ErrNotFound, args[0])
				case err != nil:
					return err
				case asJSON:
					return render.SignalJSON(os.Stdout, signal)
				}
				view := render.SignalView{Full: full, HeldBack: a.heldBack(cmd.Context(), st)(signal)}
				if !signal.Dependencies.IsZero() || signal.HasDependents {
					view.Graph, err = st.DependencyGraph(cmd.Context(), signal.ID)
					if err != nil {
						a.log.Warn().Err(err).Msg("cannot list the signal's dependencies and dependents")
					}
				}
				_, err = fmt.Print(view.Text(signal, time.Now()))
				return err
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the signal as JSON")
	cmd.Flags().BoolVar(&full, "full", false, "print every step, and long results, checkpoints and outputs whole")
	return cmd
}

func exactlyOne(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 || args[0] == "" {
			return usage("%s takes one argument: %s", cmd.Name(), what)
		}
		return nil
	}
}
