package wire

import (
	"cmp"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store"
)

// Awaited says what a Waiting signal waits for.
func Awaited(s store.Signal) string {
	return strings.Join(seq.Map(s.WaitingFor, func(p store.Prerequisite) string {
		switch p {
		case store.ForApproval:
			return "an operator's approval"
		case store.ForDependencies:
			return awaitedDependencies(s.Dependencies)
		case store.ForPredecessor:
			return "the end of its predecessor, " + s.Predecessor
		}
		return string(p)
	}), "; ")
}

// Approval says whether s has been approved, and by whom. It is empty if s needs no approval.
func Approval(s store.Signal) string {
	switch {
	case !s.NeedsApproval:
		return ""
	case s.ApprovedAt.IsZero() && s.Phase == store.Waiting:
		return "awaited"
	case s.ApprovedAt.IsZero():
		return "never given"
	}
	given := "given at " + s.ApprovedAt.UTC().Format(time.RFC3339)
	for _, record := range s.Actions {
		if record.Action == store.ActionApprove && record.Actor != "" {
			return given + " by " + record.Actor
		}
	}
	return given
}

var cancelReasons = map[store.CancelReason]string{
	store.CancelExpired:    "it expired: no spin had begun by its start-by time",
	store.CancelResolved:   "its incident was resolved before a spin began",
	store.CancelRedundant:  "another signal ran for its incident",
	store.CancelDependency: "a signal that it depends on did not complete",
}

// WhyCancelled explains a reason.
func WhyCancelled(reason store.CancelReason) string {
	return cmp.Or(cancelReasons[reason], string(reason))
}

var suspicions = map[store.Suspicion]string{
	store.SuspicionLow:  "low: its worker died in its last spin",
	store.SuspicionHigh: "high: it may be what kills its workers, so it spins apart from other reclaimed signals",
}

// WhySuspected explains a suspicion.
func WhySuspected(suspicion store.Suspicion) string {
	return cmp.Or(suspicions[suspicion], string(suspicion))
}
