package wire

import "github.com/signal-spindle/spindle/store"

// An Action is how the front ends present an operator's action on signals. Its name
// is that of its command, its route and its form.
type Action struct {
	Name store.Action
	// Label is its button, and begins its receipt.
	Label string
	// Done is its past participle.
	Done string
	// Summary describes its route, which takes one signal.
	Summary string
	// Short is its command's line in the list of commands.
	Short string
	// Long is its command's help.
	Long string
	// Example follows that help.
	Example string
	// Effect is shown before it is confirmed.
	Effect string
	// Note, if set, is shown once it has changed something.
	Note string
	// Reruns says that it spins signals again, so the console asks about at-most-once ones.
	Reruns bool
}

// Actions lists the actions on signals.
var Actions = []Action{
	{
		Name: store.ActionRetry, Label: "Retry", Done: "retried", Reruns: true,
		Summary: "Make a signal Pending again, with its attempts afresh",
		Short:   "Make signals Pending again, with their attempts afresh",
		Long: `Make Failed, Timeout, Cancelled and Blocked signals Pending again, with their
attempts afresh.

A signal in review may already have had its effect, so a filter passes over
those unless it has --review or --id.`,
		Example: `  spindle retry 01JD3Z8Q4N5X6Y7Z8A9BCDEFGH
  spindle retry --phase failed --error 'connection refused' --since 2h --dry-run`,
		Effect: "Each becomes Pending, with its attempts afresh.",
	}, {
		Name: store.ActionCancel, Label: "Cancel", Done: "cancelled",
		Summary: "Cancel a signal, or ask its worker to stop",
		Short:   "Cancel signals, waiting or spinning",
		Long: `Cancel signals that are Pending, Blocked or in review. A spin under way is told
to stop at its worker's next heartbeat, and may still complete before that.

A filter passes over signals in review unless it has --review or --id.`,
		Example: `  spindle cancel 01JD3Z8Q4N5X6Y7Z8A9BCDEFGH
  spindle cancel --queue remediate --target db-1 --dry-run`,
		Effect: "Signals that come to match before you confirm are cancelled too.",
		Note:   "One that is spinning stops at its worker's next heartbeat, and may still complete.",
	},
}
