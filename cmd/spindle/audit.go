package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/render"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

func (a *app) auditCommand() *cobra.Command {
	var (
		given = wire.Values{}
		page  pageFlags
	)
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "List who changed which signal, queue or schedule, and why",
		Long: `List what operators have changed, newest first, from any front end. The actor is
a token's name, or user@host for a command.

Entries outlive their signals. They are kept for SPINDLE_AUDIT_RETENTION.`,
		Example: `  spindle audit --since 24h
  spindle audit --signal 01JD3Z8Q4N5X6Y7Z8A9BCDEFGH
  spindle audit --actor ana --action retry --json`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			filter, err := wire.ParseAuditFilter(given, time.Now())
			if err != nil {
				return flagError(err)
			}
			if err := page.check(); err != nil {
				return err
			}
			return a.withStore(cmd.Context(), func(st *store.Store) error { return listAudit(cmd.Context(), st, filter, page) })
		},
	}
	for _, field := range wire.AuditFields {
		param := wire.Param{Name: field.Name}
		cmd.Flags().VarP(&textFlag{set: func(text string) error { return given.Add(param, text) }}, wire.FlagName(field.Name), field.Shorthand, field.Usage)
	}
	page.add(cmd.Flags(), "entries")
	actions := seq.Map(store.Actions(), func(action store.Action) string { return string(action) })
	_ = cmd.RegisterFlagCompletionFunc("action", cobra.FixedCompletions(actions, cobra.ShellCompDirectiveNoFileComp)) // fails only for a flag that does not exist
	return cmd
}

func listAudit(ctx context.Context, st *store.Store, filter store.AuditFilter, f pageFlags) error {
	listing := render.AuditTable(os.Stdout, outputWidth(), time.Now())
	if f.asJSON {
		listing = render.AuditJSON(os.Stdout)
	}
	extent := render.Extent{Continued: f.after != "", Next: f.after}
	for more := true; more; more = extent.Next != "" && !f.full(extent.Listed) {
		page, err := st.Audit(ctx, filter, extent.Next, f.pageSize(extent.Listed))
		if err != nil {
			return flagError(err)
		}
		for _, entry := range page.Entries {
			if err := listing.Add(entry); err != nil {
				return err
			}
		}
		extent.Listed, extent.Next = extent.Listed+len(page.Entries), page.Next
	}
	if err := listing.End(); err != nil {
		return err
	}
	switch {
	case extent.Next != "":
		fmt.Fprint(os.Stderr, extent.Cut(store.Count{AtLeast: true}))
	case extent.Listed == 0 && !f.asJSON:
		fmt.Fprint(os.Stderr, extent.None("entries"))
	}
	return nil
}
