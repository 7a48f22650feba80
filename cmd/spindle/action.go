package main

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/render"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// actionCommand returns the command of an operator's action on signals.
func (a *app) actionCommand(action wire.Action) *cobra.Command {
	var dryRun, asJSON bool
	cmd := &cobra.Command{
		Use: string(action.Name) + " (ID... | FILTER)", Short: action.Short, Long: action.Long, Example: action.Example,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	filters := addFilterFlags(cmd)
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would be done")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the counts as JSON")
	cmd.RunE = func(cmd *cobra.Command, ids []string) error {
		values := filters()
		filter, err := wire.ParseSelection(values, time.Now())
		switch {
		case err != nil:
			return flagError(err)
		case len(ids) == 0 && len(values) == 0:
			return usage("%s needs signals' IDs, or a filter such as --queue or --phase", cmd.Name())
		case len(ids) > 0 && len(values) > 0:
			return usage("%s takes IDs or a filter, not both; %q would be an ID", cmd.Name(), ids[0])
		case slices.Contains(ids, ""):
			return usage("an ID is empty")
		}
		filter.IDs = append(filter.IDs, ids...)
		return a.withStore(cmd.Context(), func(st *store.Store) error {
			// A filter was given, so it is meant even if it selects everything.
			report, err := st.Act(cmd.Context(), store.Decision{
				Action: action.Name, Filter: filter, All: true, Rerun: true, Actor: actor(), DryRun: dryRun,
			})
			switch {
			case err != nil:
				err = fmt.Errorf("stopped part of the way, and the counts may fall short: %w", err)
			case len(filter.IDs) > 0 && report.Skipped > 0:
				// A filter may well match what cannot be changed, but an ID was chosen.
				err = errors.New("a signal that was named was skipped")
			}
			if asJSON {
				return errors.Join(err, render.JSON(os.Stdout, report.Summary))
			}
			_, printErr := fmt.Print(render.Summary(report.Summary, action.Done, dryRun))
			return errors.Join(err, printErr)
		})
	}
	return cmd
}

// actor names whoever runs the command, as user@host.
func actor() string {
	name := fmt.Sprint("uid ", os.Getuid()) // a container's user may have no name
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	host, _ := os.Hostname()
	return strings.ToValidUTF8(name+"@"+host, "?")
}
