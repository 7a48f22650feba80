package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/render"
	"github.com/signal-spindle/spindle/cmd/spindle/internal/send"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

func (a *app) scheduleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "schedule",
		Short: "Submit signals by a cron expression or at an interval",
		Long: `Keep schedules in the database. The distributor fires them, and each tick makes
one signal, however many distributors there are.`,
		Example: `  spindle schedule preview --cron '30 2 * * *' --zone Europe/Paris
  spindle schedule set backup --cron '30 2 * * *' --zone Europe/Paris --kind backup
  spindle schedule ls`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usage("schedule needs one of set, ls, pause, resume, run, rm and preview")
		},
	}
	cmd.AddCommand(
		a.scheduleSetCommand(),
		a.scheduleLsCommand(),
		a.scheduleSwitchCommand("pause", "Stop a schedule's ticks", store.ActionPauseSchedule),
		a.scheduleSwitchCommand("resume", "Let a paused schedule tick again", store.ActionResumeSchedule),
		a.scheduleRunCommand(),
		a.scheduleRmCommand(),
		schedulePreviewCommand(),
	)
	return cmd
}

func (a *app) scheduleLsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:               "ls",
		Short:             "List the schedules, with their next and last ticks",
		Example:           `  spindle schedule ls --json`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withStore(cmd.Context(), func(st *store.Store) error {
				all, err := st.Schedules(cmd.Context())
				switch {
				case err != nil:
				case asJSON:
					err = render.JSON(os.Stdout, seq.Map(all, wire.ScheduleOf))
				case len(all) == 0:
					fmt.Fprintln(os.Stderr, "No schedules. Make one with `spindle schedule set`.")
				default:
					_, err = fmt.Print(render.Schedules(all, outputWidth(), time.Now()))
				}
				return err
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	return cmd
}

func (a *app) scheduleSwitchCommand(verb, short string, action store.Action) *cobra.Command {
	return a.onSchedule(verb, short, action, func(ctx context.Context, st *store.Store, d store.Decision, asJSON bool) error {
		if _, err := st.Act(ctx, d); err != nil {
			return err
		}
		schedule, err := st.GetSchedule(ctx, d.Schedule.Name)
		if err != nil {
			return err
		}
		return printSchedule(schedule, asJSON)
	})
}

func (a *app) scheduleRunCommand() *cobra.Command {
	const short = "Submit a schedule's signal now, apart from its ticks"
	return a.onSchedule("run", short, store.ActionRunSchedule, func(ctx context.Context, st *store.Store, d store.Decision, asJSON bool) error {
		report, err := st.Act(ctx, d)
		if store.Retryable(err) {
			return fmt.Errorf("%w\nThe signal may or may not be stored: see `spindle ls --schedule %s`", err, d.Schedule.Name)
		}
		if err != nil {
			return err
		}
		result := send.Result{Status: send.Created, ID: report.Run.ID, OccurrenceCount: report.Run.OccurrenceCount}
		if asJSON {
			return render.JSON(os.Stdout, result)
		}
		_, err = fmt.Println(result.Status, result.ID)
		return err
	})
}

func (a *app) scheduleRmCommand() *cobra.Command {
	const short = "Remove a schedule, and leave the signals that it made"
	return a.onSchedule("rm", short, store.ActionRemoveSchedule, func(ctx context.Context, st *store.Store, d store.Decision, asJSON bool) error {
		if _, err := st.Act(ctx, d); err != nil {
			return err
		}
		if asJSON {
			return render.JSON(os.Stdout, wire.ScheduleRemoval{Name: d.Schedule.Name})
		}
		_, err := fmt.Printf("Schedule %s is removed.\n", d.Schedule.Name)
		return err
	})
}

// onSchedule returns a command that takes the name of a schedule that exists, and has run carry out the decision.
func (a *app) onSchedule(verb, short string, action store.Action, run func(ctx context.Context, st *store.Store, d store.Decision, asJSON bool) error) *cobra.Command {
	var (
		asJSON bool
		by     operator
	)
	cmd := &cobra.Command{
		Use:               verb + " NAME",
		Short:             short,
		Example:           "  spindle schedule " + verb + " backup",
		Args:              exactlyOne("a schedule's name"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			decision := by.sign(store.Decision{Action: action, Schedule: store.Schedule{Name: args[0]}})
			return a.withStore(cmd.Context(), func(st *store.Store) error {
				err := run(cmd.Context(), st, decision, asJSON)
				if errors.Is(err, store.ErrNoSchedule) {
					return fmt.Errorf("%w: %q; see `spindle schedule ls`", store.ErrNoSchedule, args[0])
				}
				return scheduleError(err)
			})
		},
	}
	by.addFlag(cmd.Flags())
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the result as JSON")
	return cmd
}

// scheduleError is flagError for a command whose argument is a schedule's name.
func scheduleError(err error) error {
	if bad, ok := errors.AsType[*store.InvalidError](err); ok && bad.Field == "name" {
		return usage("the schedule's %v", bad)
	}
	return flagError(err)
}

func printSchedule(schedule store.ScheduleStatus, asJSON bool) error {
	if asJSON {
		return render.JSON(os.Stdout, wire.ScheduleOf(schedule))
	}
	_, err := fmt.Print(render.Schedule(schedule, time.Now()))
	return err
}
