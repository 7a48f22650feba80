package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/render"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// actionFlags are those of an action on signals.
type actionFlags struct {
	operator
	filters        func() wire.Values
	ifPhase        string
	ifFence        int
	dryRun, asJSON bool
	fromStart      bool
	stepsDone      []string
}

// actionCommand returns the command of an operator's action on signals.
func (a *app) actionCommand(action wire.Action) *cobra.Command {
	cmd := &cobra.Command{
		Use: string(action.Name) + " (ID... | FILTER)", Short: action.Short, Long: action.Long, Example: action.Example,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	f, flags := actionFlags{filters: addFilterFlags(cmd)}, cmd.Flags()
	f.addFlag(flags)
	flags.IntVar(&f.ifFence, "if-fence", 0, "with one ID, change nothing unless its fence is still `N`")
	flags.StringVar(&f.ifPhase, "if-phase", "", "with one ID, change nothing unless it is still in this `PHASE`")
	flags.BoolVar(&f.dryRun, "dry-run", false, "only say what would be done")
	flags.BoolVar(&f.asJSON, "json", false, "print the counts as JSON")
	if action.Name == store.ActionRetry {
		flags.BoolVar(&f.fromStart, "from-start", false, "forget the finished steps, once steps too, and the checkpoint")
		flags.StringArrayVar(&f.stepsDone, "step-done", nil, "record that the step in doubt with this `NAME` did happen; repeatable")
	}
	_ = cmd.RegisterFlagCompletionFunc("if-phase", completePhases) // fails only for a flag that does not exist
	cmd.RunE = func(cmd *cobra.Command, ids []string) error {
		decision, err := f.decision(cmd, action.Name, ids)
		if err != nil {
			return err
		}
		return a.withStore(cmd.Context(), func(st *store.Store) error {
			progress := render.NewProgress(os.Stderr, isTerminal(os.Stderr), decision, action.Done)
			decision.OnProgress = progress.Show
			report, err := st.Act(cmd.Context(), decision)
			progress.End()
			stopped := err != nil && !errors.Is(err, store.ErrSignalLocked)
			switch named := decision.Filter.IDs != nil || decision.Seen != nil; {
			case stopped && decision.DryRun:
				err = fmt.Errorf("the dry run stopped part of the way, so the counts fall short: %w", cmp.Or(context.Cause(cmd.Context()), err))
			case err != nil && decision.Action == store.ActionRetry && decision.Seen == nil:
				err = fmt.Errorf("not all were reached; a repeat also takes any that have failed again since, so look first with --dry-run: %w",
					cmp.Or(context.Cause(cmd.Context()), err))
			case stopped:
				err = fmt.Errorf("stopped part of the way; repeat the command for the rest: %w", cmp.Or(context.Cause(cmd.Context()), err))
			case err != nil:
				err = errors.New("an open transaction has locked some of the signals; repeat the command once it has ended")
			case named && report.Skipped > 0:
				// A filter may well match what cannot be changed, but an ID was chosen.
				err = errors.New("a signal that was named was skipped")
			}
			if f.asJSON {
				return errors.Join(err, render.ReportJSON(os.Stdout, report, stopped))
			}
			_, printErr := fmt.Print(render.Report(decision, report, action.Done))
			return errors.Join(err, printErr)
		})
	}
	return cmd
}

func (f *actionFlags) decision(cmd *cobra.Command, action store.Action, ids []string) (d store.Decision, err error) {
	values := f.filters()
	filter, err := wire.ParseSelection(values, time.Now())
	switch {
	case err != nil:
		return d, flagError(err)
	case len(ids) == 0 && len(values) == 0:
		return d, usage("%s needs signals' IDs, or a filter such as --queue or --phase", action)
	case len(ids) > 0 && len(values) > 0:
		return d, usage("%s takes IDs or a filter, not both; %q would be an ID", action, ids[0])
	case slices.Contains(ids, ""):
		return d, usage("an ID is empty")
	}
	filter.IDs = append(filter.IDs, seq.Map(ids, wire.ID)...)
	// A filter was given, so it is meant even if it selects everything.
	d = f.sign(store.Decision{Action: action, Filter: filter, All: true, Rerun: true, DryRun: f.dryRun})
	d.FromStart, d.StepsDone = f.fromStart, f.stepsDone

	var fence *int
	if cmd.Flags().Changed("if-fence") {
		fence = &f.ifFence
	}
	if fence != nil || f.ifPhase != "" {
		if len(filter.IDs) != 1 {
			return d, usage("--if-fence and --if-phase say what you saw of one signal: give exactly one ID")
		}
		seen, err := wire.ParseSighting(filter.IDs[0], fence, f.ifPhase)
		if err != nil {
			return d, usage("--if-%v", err)
		}
		d.Filter.IDs, d.Seen = nil, []store.Sighting{seen}
	}
	err = d.Validate()
	if bad, ok := errors.AsType[*store.InvalidError](err); ok && bad.Field == "step" {
		return d, usage("--step-done %s", bad.Reason)
	}
	return d, flagError(err)
}
