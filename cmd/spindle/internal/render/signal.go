package render

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// SignalJSON writes a signal as the gateway would.
func SignalJSON(w io.Writer, s store.Signal) error { return JSON(w, encodable(s)) }

// Signal is [SignalView.Text] with the defaults.
func Signal(s store.Signal, now time.Time) string { return SignalView{}.Text(s, now) }

// A SignalView tells about one signal.
type SignalView struct {
	// Full keeps a long list of steps, checkpoint or output from being cut short.
	Full bool
	// HeldBack is why a limit or a throttle keeps the signal back, if one does.
	HeldBack string
	// Graph has the signal's dependencies and dependents.
	Graph store.DependencyGraph
}

// Text has a line for each field that is set, and then the larger parts.
func (v SignalView) Text(s store.Signal, now time.Time) string {
	var b strings.Builder
	field := func(show bool, name, format string, args ...any) {
		if show {
			fmt.Fprintf(&b, "%-13s%s\n", name, text.Escape(fmt.Sprintf(format, args...)))
		}
	}
	when := func(t time.Time) string {
		return fmt.Sprintf("%s (%s)", text.Ago(t, now), t.UTC().Format(time.RFC3339))
	}
	processing, seen := s.Phase == store.Processing, s.Deduplication

	field(true, "ID", "%s", s.ID)
	field(s.Damage != "", "Damaged", "%s", s.Damage)
	field(true, "Queue", "%s", s.Queue)
	field(true, "Phase", "%s", s.Phase)
	if doubt := wire.Doubt(s); s.RequiresManualReview && doubt != "" {
		field(true, "Review", "%s: check whether it happened, then", doubt)
		field(true, "", "retry --step-done NAME   if it did")
		field(true, "", "retry                    if it did not, to run it again")
		field(true, "", "retry --from-start       to run every step again")
	} else {
		field(s.RequiresManualReview, "Review", "it may have taken effect: check, then retry, cancel or mark-done")
	}
	field(!s.Progress.IsZero(), "Progress", "%s", wire.Progress(s.Progress))
	field(s.Phase == store.Blocked, "Blocked", "ends %s: %s", when(s.BlockedUntil), s.BlockReason)
	field(processing && s.CancelRequested, "Cancel", "requested; the worker learns of it at its next heartbeat")
	field(s.Phase == store.Waiting, "Waits for", "%s", wire.Awaited(s))
	field(v.HeldBack != "", "Held back", "%s", v.HeldBack)
	field(s.Phase != store.Waiting && s.Predecessor != "", "Follows", "%s", s.Predecessor)
	field(s.CancelReason != "", "Cancelled", "%s", wire.Cancellation(s))
	field(s.Dependencies.Total > 0, "Depends on", "%s", wire.Dependencies(s.Dependencies))
	field(s.FollowUpOf != "", "Follow-up of", "%s", s.FollowUpOf)
	field(s.FollowUpsDropped != "", "Follow-ups", "dropped, and none was stored: %s", s.FollowUpsDropped)
	for _, f := range wire.RequestFields {
		if f.Show != nil {
			field(f.Show(s) != "", f.Label, "%s", f.Show(s))
		}
	}
	field(s.Schedule != "", "Schedule", "%s", s.Schedule)
	field(!s.ScheduledFor.IsZero(), "Tick", "%s", when(s.ScheduledFor))
	field(seen.OccurrenceCount > 1, "Occurrences", "%d, the last %s", seen.OccurrenceCount, when(seen.LastSeenAt))
	field(s.Storm.IsStorm, "Storm", "detected %s; %d in the latest burst", when(s.Storm.DetectedAt), s.Storm.AggregatedCount)
	field(!s.CreatedAt.IsZero(), "Created", "%s", when(s.CreatedAt))
	field(s.Phase == store.Pending && !s.RunAt.IsZero(), "Due", "%s", when(s.RunAt))
	field(wire.Snoozed(s, now), "Snoozed", "until %s", s.RunAt.UTC().Format(time.RFC3339))
	field(s.Snoozes > 0, "Snoozes", "%d", s.Snoozes)
	field(s.Suspicion != "", "Suspicion", "%s", wire.WhySuspected(s.Suspicion))
	field(!s.StartedAt.IsZero(), "Started", "%s", when(s.StartedAt))
	field(s.ClaimedBy != "", "Worker", "%s", s.ClaimedBy)
	field(s.Fence > 0, "Fence", "%d", s.Fence)
	field(processing && !s.Acknowledged, "Spin", "not begun")
	field(processing, "Heartbeat", "%s", when(s.ClaimedAt))
	field(processing && s.Timeout.After(now), "Timeout", "%s", when(s.Timeout))
	field(!s.FinishedAt.IsZero(), "Finished", "%s", when(s.FinishedAt))

	b.WriteString(section("Labels", labels(s.Labels)))
	b.WriteString(section("Dependencies", nearest(v.Graph.Dependencies)))
	b.WriteString(section("Dependents", nearest(v.Graph.Dependents)))
	if len(s.History) > 0 {
		b.WriteString("\nHistory\n")
	}
	for _, a := range s.History {
		what := "claim"
		if a.Number > 0 {
			what = fmt.Sprintf("attempt %d", a.Number)
		}
		b.WriteString(indent(text.Escape(fmt.Sprintf("%s on %s: %s %s", what, a.Worker, a.Outcome, when(a.At))), "  "))
		if a.Error != "" {
			b.WriteString(indent(text.EscapeLines(a.Error), "    "))
		}
	}

	if len(s.Actions) > 0 {
		b.WriteString("\nActions\n")
	}
	for _, a := range s.Actions {
		b.WriteString(indent(text.Escape(fmt.Sprintf("%s by %s %s", wire.Did(a), cmp.Or(a.Actor, noActor), when(a.At))), "  "))
		if a.Reason != "" {
			b.WriteString(indent(text.EscapeLines(a.Reason), "    "))
		}
	}

	return b.String() + work(s, now, v.Full) + section("Payload", cmp.Or(pretty(s.Payload), "null"))
}

func indent(text, margin string) string {
	return margin + strings.ReplaceAll(strings.TrimRight(text, "\n"), "\n", "\n"+margin) + "\n"
}
