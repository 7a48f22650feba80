package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/render"
	"github.com/signal-spindle/spindle/store"
)

// An action is a method of the store that changes all that a filter selects.
type action func(st *store.Store, ctx context.Context, filter store.Filter, dryRun bool) (store.Summary, error)

// withAction gives cmd what retry and cancel share. The verb is its past participle.
func (a *app) withAction(verb string, act action, cmd *cobra.Command) *cobra.Command {
	var (
		filters        filterFlags
		dryRun, asJSON bool
	)
	filters.addTo(cmd)
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would be done")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the counts as JSON")
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, ids []string) error {
		filter, err := filters.parse(time.Now())
		switch {
		case err != nil:
			return err
		case len(ids) == 0 && !filters.selects():
			return usage("%s needs signals' IDs, or a filter such as --queue or --phase", cmd.Name())
		case len(ids) > 0 && filters.selects():
			return usage("%s takes IDs or a filter, not both; %q would be an ID", cmd.Name(), ids[0])
		case slices.Contains(ids, ""):
			return usage("an ID is empty")
		}
		filter.IDs = ids
		return a.withStore(cmd.Context(), func(st *store.Store) error {
			summary, err := act(st, cmd.Context(), filter, dryRun)
			switch {
			case err != nil:
				err = fmt.Errorf("stopped part of the way, and the counts may fall short: %w", err)
			case len(ids) > 0 && summary.Skipped > 0:
				// A filter may well match what cannot be changed; an ID was meant.
				err = errors.New("a signal that was named was skipped")
			}
			if asJSON {
				return errors.Join(err, render.JSON(os.Stdout, summary))
			}
			_, printErr := fmt.Print(render.Summary(summary, verb, dryRun))
			return errors.Join(err, printErr)
		})
	}
	return cmd
}
