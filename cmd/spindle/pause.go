package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/signal-spindle/spindle/store"
)

func (a *app) pauseCommand() *cobra.Command {
	return a.withSwitch("paused", store.ActionPause, &cobra.Command{
		Use:     "pause QUEUE",
		Short:   "Stop claims on a queue",
		Long:    "Stop claims on a queue. Submissions go on, and so do the spins under way.",
		Example: `  spindle pause remediate --reason 'the database is failing over'`,
	})
}

func (a *app) resumeCommand() *cobra.Command {
	return a.withSwitch("running", store.ActionResume, &cobra.Command{
		Use:     "resume QUEUE",
		Short:   "Let workers claim from a paused queue again",
		Example: `  spindle resume remediate`,
	})
}

// withSwitch gives cmd what pause and resume share: it puts a queue into a state.
func (a *app) withSwitch(state string, action store.Action, cmd *cobra.Command) *cobra.Command {
	var by operator
	by.addFlag(cmd.Flags())
	cmd.Args, cmd.ValidArgsFunction = exactlyOne("a queue's name"), cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		queue := args[0]
		decision := by.sign(store.Decision{Action: action, Queues: args})
		if err := decision.Validate(); err != nil {
			return usageError{err}
		}
		return a.withStore(cmd.Context(), func(st *store.Store) error {
			report, err := st.Act(cmd.Context(), decision)
			switch {
			case err != nil:
			case report.Changed > 0:
				fmt.Printf("Queue %s is now %s: 1 changed, 0 skipped.\n", queue, state)
			default:
				fmt.Printf("Queue %s was already %s: 0 changed, 1 skipped.\n", queue, state)
			}
			return err
		})
	}
	return cmd
}
