package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/render"
	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

func (a *app) scheduleSetCommand() *cobra.Command {
	var (
		schedule = store.Schedule{Request: store.Request{Queue: defaults.Queue, MaxAttempts: defaults.MaxAttempts}}
		asJSON   bool
		by       operator
	)
	cmd := &cobra.Command{
		Use:   "set NAME (--cron EXPR | --every DURATION)",
		Short: "Make or replace a schedule",
		Long: `Make a schedule, or replace the whole of the one with that NAME. Setting one that
is unchanged changes nothing, so a deployment can do it every time.

The flags of "spindle send" describe the signal that each tick makes.`,
		Example: `  spindle schedule set backup --cron '30 2 * * *' --zone Europe/Paris --kind backup
  spindle schedule set poll --every 15m --missed skip --queue feeds --payload '{"feed": 7}'`,
		Args:              exactlyOne("a schedule's name"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			schedule.Name = args[0]
			if err := checkTiming(cmd, schedule); err != nil {
				return err
			}
			if err := schedule.Validate(); err != nil {
				return scheduleError(err)
			}
			if schedule.Request.MaxAttempts == 0 {
				return usage("--max-attempts must be 1 or more, not 0")
			}
			return a.withStore(cmd.Context(), func(st *store.Store) error {
				report, err := by.act(cmd.Context(), st, store.Decision{Action: store.ActionSetSchedule, Schedule: schedule})
				if err != nil {
					return scheduleError(err)
				}
				return printSchedule(report.Schedule, asJSON)
			})
		},
	}
	flags := cmd.Flags()
	addTimingFlags(flags, &schedule)
	flags.StringVar((*string)(&schedule.Missed), "missed", string(store.MissedOnce), "the `POLICY` for ticks that were missed: once, all or skip")
	flags.StringVar((*string)(&schedule.Overlap), "overlap", string(store.OverlapSkip), "the `POLICY` for a tick while the last signal is unfinished: skip or allow")
	flags.AddFlagSet(requestFlags(&schedule.Request))
	// These stay, though not in the help, so that the store can say why a schedule cannot have them.
	for _, name := range []string{
		"fingerprint", "cooldown", "occurred-at", "once-per-incident", "run-again", "run-at", "start-by",
		"idempotency-key", "traceparent", "ref", "after", "after-failure",
	} {
		flags.Lookup(name).Hidden = true
	}
	by.addFlag(flags)
	flags.BoolVar(&asJSON, "json", false, "print the schedule as JSON")
	return cmd
}

func schedulePreviewCommand() *cobra.Command {
	var (
		schedule store.Schedule
		from     = time.Now()
		count    int
		asJSON   bool
	)
	cmd := &cobra.Command{
		Use:   "preview (--cron EXPR | --every DURATION)",
		Short: "Print a schedule's next ticks, without a database",
		Long:  "Print the ticks that a schedule would have, one RFC 3339 time in UTC on each line.",
		Example: `  spindle schedule preview --cron '0 9 * * mon-fri' --zone Asia/Tokyo
  spindle schedule preview --cron '30 2 * * *' --zone America/New_York --from 2027-03-13T00:00:00Z --count 3`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkTiming(cmd, schedule); err != nil {
				return err
			}
			ticks, err := schedule.Ticks(from, count)
			if err != nil {
				return flagError(err)
			}
			lines := make([]string, len(ticks))
			for i, tick := range ticks {
				lines[i] = tick.UTC().Format(time.RFC3339)
			}
			if asJSON {
				return render.JSON(os.Stdout, lines)
			}
			_, err = fmt.Println(strings.Join(lines, "\n"))
			return err
		},
	}
	flags := cmd.Flags()
	addTimingFlags(flags, &schedule)
	flags.Var(valueFlag((*wire.Time)(&from)), "from", "print the ticks after this RFC 3339 `TIME`; now by default")
	flags.IntVar(&count, "count", 5, "print `N` ticks")
	flags.BoolVar(&asJSON, "json", false, "print a JSON array")
	return cmd
}

func addTimingFlags(flags *pflag.FlagSet, schedule *store.Schedule) {
	flags.StringVar(&schedule.Cron, "cron", "", "tick by this `EXPR`: five fields, six with the seconds first, or a form such as @daily")
	flags.Var(valueFlag((*wire.Duration)(&schedule.Every)), "every", "tick once in each `DURATION`")
	flags.StringVar(&schedule.Zone, "zone", "", "read --cron in this IANA time `ZONE`; UTC by default")
}

// checkTiming looks at the flags, because to the store an interval of zero is none.
func checkTiming(cmd *cobra.Command, schedule store.Schedule) error {
	switch every := cmd.Flags().Changed("every"); {
	case every == cmd.Flags().Changed("cron"):
		return usage("%s takes one of --cron and --every", cmd.Name())
	case every && schedule.Every == 0:
		return usage("--every must be above zero")
	}
	return nil
}
