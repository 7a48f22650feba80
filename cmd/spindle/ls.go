package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/render"
	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

func (a *app) lsCommand() *cobra.Command {
	var (
		filters func() wire.Values
		limit   int
		asJSON  bool
	)
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List signals, newest first",
		Long: `List the signals that meet every filter, newest first.

A narrow terminal gets fewer columns; "spindle show" and --json have everything.`,
		Example: `  spindle ls --queue remediate --phase failed,timeout --since 2h
  spindle ls --reclaimed --worker worker-1
  spindle ls --review --json`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			filter, err := wire.ParseFilter(filters(), time.Now())
			if err != nil {
				return flagError(err)
			}
			if limit < 0 {
				return usage("--limit must be 0 or more, not %d", limit)
			}
			return a.withStore(cmd.Context(), func(st *store.Store) error {
				listing := render.TableListing(os.Stdout, outputWidth(), time.Now(), a.heldBack(cmd.Context(), st))
				if asJSON {
					listing = render.JSONListing(os.Stdout)
				}
				listed, more, err := list(cmd.Context(), st, filter, limit, listing)
				switch {
				case err != nil:
				case more:
					fmt.Fprintf(os.Stderr, "These are the newest %d. Raise --limit for more, or give 0 for all.\n", listed)
				case listed == 0 && !asJSON:
					fmt.Fprintln(os.Stderr, "No signals match.")
				}
				return err
			})
		},
	}
	filters = addFilterFlags(cmd)
	cmd.Flags().IntVar(&limit, "limit", defaults.PageSize, "list `N` signals at most; 0 lists all")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	return cmd
}

func list(ctx context.Context, st *store.Store, filter store.Filter, limit int, listing render.Listing) (listed int, more bool, err error) {
	for signal, err := range st.All(ctx, filter) {
		if limit > 0 && listed == limit {
			return listed, true, listing.End()
		}
		if err == nil {
			err = listing.Add(signal)
		}
		if err != nil {
			return listed, false, err
		}
		listed++
	}
	return listed, false, listing.End()
}
