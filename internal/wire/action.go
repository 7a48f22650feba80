package wire

import (
	"fmt"
	"slices"
	"strings"

	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/store"
)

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
	// Grave says that it rests on what only the operator can know, or destroys data, so the console asks even for one signal.
	Grave bool
}

// Actions lists the actions on signals.
var Actions = []Action{
	{
		Name: store.ActionRetry, Label: "Retry", Done: "retried", Reruns: true,
		Summary: "Make a signal Pending again, with its attempts afresh",
		Short:   "Make signals Pending again, with their attempts afresh",
		Long: `Make Failed, Timeout, Cancelled and Blocked signals Pending again, with their
attempts afresh. Finished steps and the checkpoint are kept, and a step in doubt
runs again, unless --step-done says that it happened. One that was cancelled
before its time, and had had no attempt, keeps that time.

A signal in review may already have had its effect, so a filter passes over
those unless it has --review or --id.`,
		Example: `  spindle retry 01JD3Z8Q4N5X6Y7Z8A9BCDEFGH
  spindle retry 01JD3Z8Q4N5X6Y7Z8A9BCDEFGH --step-done pay --reason 'the bank has the payment'
  spindle retry --phase failed --last-error 'connection refused' --since 2h --dry-run`,
		Effect: "Each becomes Pending, with its attempts afresh.",
	}, {
		Name: store.ActionCancel, Label: "Cancel", Done: "cancelled",
		Summary: "Cancel a signal, or ask its worker to stop",
		Short:   "Cancel signals, waiting or spinning",
		Long: `Cancel signals that are Pending, Waiting, Blocked or in review. A spin under way
is told to stop at its worker's next heartbeat, and may still complete first.

A filter passes over signals in review unless it has --review or --id.`,
		Example: `  spindle cancel 01JD3Z8Q4N5X6Y7Z8A9BCDEFGH
  spindle cancel --queue remediate --target db-1 --dry-run`,
		Effect: "Each is cancelled, or asked to stop if it is spinning.",
		Note:   "One that is spinning stops at its worker's next heartbeat, and may still complete.",
	}, {
		Name: store.ActionApprove, Label: "Approve", Done: "approved",
		Summary: "Let a signal that awaits approval go on",
		Short:   "Let signals that await approval go on",
		Long: `Approve signals that were submitted with --needs-approval. Each keeps who
approved it, and why. To reject one, cancel it.`,
		Example: `  spindle approve 01JD3Z8Q4N5X6Y7Z8A9BCDEFGH --reason 'the replica has caught up'
  spindle approve --queue remediate --target db-1 --dry-run`,
		Effect: "Each may then run, as soon as nothing else holds it back.",
	}, {
		Name: store.ActionMarkDone, Label: "Mark done", Done: "marked done", Grave: true,
		Summary: "Settle a review as a success: the work did happen",
		Short:   "Settle reviews as successes: the work did happen",
		Long: `Make signals that await review Completed, without running them. Use it once you
have found that the work did take effect. It cannot be undone.`,
		Example: `  spindle mark-done 01JD3Z8Q4N5X6Y7Z8A9BCDEFGH --reason 'the bank has the payment'
  spindle mark-done --review --queue pay --dry-run`,
		Effect: "Each becomes Completed without running, for good. Do this only if its work did take effect.",
	}, {
		Name: store.ActionReclaim, Label: "Reclaim", Done: "reclaimed", Grave: true,
		Summary: "Take back a claim that has been silent for the window, despite its timeout",
		Short:   "Take back silent claims, despite their timeouts",
		Long: `Take back claims that have had no heartbeat for their reclaim window, even though
their timeout has not passed. They end as if the distributor had taken them.

Be sure first that the worker is gone. One that set a long timeout may be at work
without any heartbeat, and would go on beside the next spin.`,
		Example: `  spindle reclaim 01JD3Z8Q4N5X6Y7Z8A9BCDEFGH --reason 'host-7 is powered off'
  spindle reclaim --worker host-7-4242-abcd --phase processing --dry-run`,
		Effect: "Each is taken from its worker, despite its timeout. Do this only if that worker is gone: it may be at work without heartbeats.",
	}, {
		Name: store.ActionRunNow, Label: "Run now", Done: "made due",
		Summary: "Make a signal due that is waiting out a delay, a backoff or a snooze",
		Short:   "Make delayed signals due now",
		Long: `Make signals due that are waiting out a delay, a backoff or a snooze. A pause,
a limit, a target, an approval and dependencies still hold them back.`,
		Example: `  spindle run-now 01JD3Z8Q4N5X6Y7Z8A9BCDEFGH
  spindle run-now --queue mail --last-error 'connection refused' --dry-run`,
		Effect: "Each becomes due, and runs as soon as nothing else holds it back.",
	}, {
		Name: store.ActionDelete, Label: "Delete", Done: "deleted", Grave: true,
		Summary: "Erase a signal that has ended, with its payload, output, log and steps",
		Short:   "Erase signals that have ended, with all their data",
		Long: `Erase signals that have ended, with their payload, labels, output, log, errors,
steps and checkpoint. It cannot be undone. One that awaits review is skipped, and
so is one on which an unfinished signal depends.

The audit trail keeps who deleted it. Its idempotency key, and any hold on its
fingerprint, stay for their time, so its work is not done again.`,
		Example: `  spindle delete 01JD3Z8Q4N5X6Y7Z8A9BCDEFGH --reason 'erasure request 1182'
  spindle delete --label customer=c-4711 --dry-run`,
		Effect: "Each is erased for good, with its payload, output, log, errors and steps.",
	},
}

// Breakdown says what the signals that an action changes were, such as "found 3 Failed, 1 Cancelled; 2 at most once".
func Breakdown(report store.Report) string {
	var counts []string
	for _, phase := range store.Phases() {
		if n := report.Phases[phase]; n > 0 {
			counts = append(counts, fmt.Sprint(n, " ", phase))
		}
	}
	return fmt.Sprintf("found %s; %d at most once", strings.Join(counts, ", "), report.AtMostOnce)
}

var cascades = map[store.Action]string{
	store.ActionCancel:   "The dependents of %s are cancelled too, at any depth, unless they run after a failure.",
	store.ActionRetry:    "Dependents that were cancelled for %s come back too, at any depth.",
	store.ActionMarkDone: "The dependents of %s run, unless they wait for something else.",
}

// Cascade says what an action does to dependents, which its counts leave out. It is empty if that is nothing.
func Cascade(action store.Action, report store.Report) string {
	if cascades[action] == "" || report.WithDependents == 0 {
		return ""
	}
	return fmt.Sprintf(cascades[action], text.Count(report.WithDependents, "signal"))
}

// Reruns counts the signals whose retry needs consent, and says why, such as "2 signals with a once step to run again".
func Reruns(report store.Report) string {
	var parts []string
	if n := report.Reruns.AtMostOnce; n > 0 {
		parts = append(parts, text.Count(n, "at-most-once signal"))
	}
	if n := report.Reruns.Count - report.Reruns.AtMostOnce; n > 0 {
		parts = append(parts, text.Count(n, "signal")+" with a once step to run again")
	}
	return strings.Join(parts, " and ")
}

// Did says what an operator did, such as "retry from the start".
func Did(record store.ActionRecord) string {
	switch {
	case record.FromStart:
		return string(record.Action) + " from the start"
	case len(record.StepsDone) > 0:
		return fmt.Sprintf("%s with %s done", record.Action, NameSteps(record.StepsDone))
	}
	return string(record.Action)
}

// StepsRerun returns the steps in doubt that a retry of s runs again, if it records these as done.
func StepsRerun(s store.Signal, done []string) []string {
	return slices.DeleteFunc(slices.Clone(s.StepsBegun), func(name string) bool { return slices.Contains(done, name) })
}
