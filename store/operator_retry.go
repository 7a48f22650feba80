package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// Retry makes a signal Pending again, with its attempts afresh, and returns it.
// That settles a review or a block, and is the only way for an at-most-once
// signal to spin twice, or a once step to begin twice. Finished steps and the checkpoint are kept.
// One that was cancelled before its time, and had had no attempt, keeps that time.
// One that was never approved, or has unfinished dependencies, is Waiting afresh. The
// dependents that its ending cancelled come back with it.
// A signal that is Waiting, Pending, Processing or Completed, or whose dependency has failed, gives
// [ErrWrongPhase], and one whose fingerprint another holds gives [ErrActiveTwin].
func (s *Store) Retry(ctx context.Context, id string) (Signal, error) {
	return s.actOnID(ctx, ActionRetry, id)
}

// RetryAll is [Store.Retry] for all that filter selects, in the manner of
// [Store.CancelAll]. If several signals share a fingerprint, it retries the newest.
func (s *Store) RetryAll(ctx context.Context, filter Filter, dryRun bool) (Summary, error) {
	return s.actOnFilter(ctx, ActionRetry, filter, dryRun)
}

var retrying = operation{
	wrongPhase: "it is",
	reruns:     true,
	refuse:     func(signal *Signal) error { return cmp.Or(refuseDamaged(signal), refuseDoomed(signal)) },
	statement:  (*Store).retryStatement,
	write:      (*Store).writeRetry,
}

func (s *Store) retryStatement(m move) statement { return m.revival(nil) }

// revival is a retry's statement, which also sets fields.
func (m move) revival(fields bson.M) statement {
	fields = expr.Merge(fields, bson.M{"parked": false, "attempt": 0, "holds": m.Fingerprint != ""})
	unset := []string{
		"token", "claimedBy", "claimedAt", "acknowledged", "startedAt", "timeout", "cancelRequested", "cancelReason", "stepsBegun",
		"startBy", "successor", "finishedAt", "expireAt", "requiresManualReview", "blockedUntil", "blockReason", "keptUntil", "cancelCause",
	}
	if m.HasDependents {
		fields["unsettled"] = true
	}
	if m.t.to == Waiting {
		fields["waitingFor"] = m.unmet()
	} else {
		unset = append(unset, "waitingFor")
	}
	if m.decision.FromStart {
		unset = append(unset, "journal", "progress")
	}
	due := bson.M{"$currentDate": bson.M{"runAt": true}}
	if m.keepsItsTime() {
		due = bson.M{"$max": bson.M{"runAt": m.record.At}}
	}
	return statement{
		conditions: expr.Merge(m.sameFence(), m.Journal.unchanged(), m.Dependencies.alike()),
		update:     m.update(fields, expr.Merge(due, bson.M{"$unset": schema.Keys(unset...)})),
	}
}

// keepsItsTime reports whether a retry leaves s to wait for a time that lies ahead. That of a backoff was nobody's choice.
func (s *Signal) keepsItsTime() bool { return s.Phase == Cancelled && s.Attempt == 0 }

func (s *Store) writeRetry(ctx context.Context, m move) (written bool, err error) {
	fields := bson.M{}
	if len(m.decision.StepsDone) > 0 {
		fields["journal"], err = s.settleSteps(ctx, m)
		if err != nil {
			return false, err
		}
	}
	written, err = s.applyMove(ctx, m, m.revival(fields))
	if db.RefusedByIndex(err) { // what keeps the twin's hold may be over
		err = s.clearLapsedHold(ctx, m.identity())
		if err == nil {
			written, err = s.applyMove(ctx, m, m.revival(fields))
		}
	}
	if db.RefusedByIndex(err) {
		return false, refusalOf(ErrActiveTwin)
	}
	return written, err
}

// settleSteps stores the steps that the operator found to have happened, and returns the journal that leads to them.
func (s *Store) settleSteps(ctx context.Context, m move) (j journal, err error) {
	j = m.Journal
	for _, step := range m.decision.settledSteps(&m.Signal, m.record.At) {
		j, err = s.addEntry(ctx, m.ID, j, entry{Step: &step})
		if err != nil {
			return j, err
		}
	}
	j.Stamp = rand.Text()
	return j, nil
}

func (d Decision) settledSteps(signal *Signal, now time.Time) (steps []Step) {
	for _, name := range signal.StepsBegun {
		if slices.Contains(d.StepsDone, name) {
			steps = append(steps, Step{Name: name, Once: true, Settled: true, Result: json.RawMessage("null"), Fence: signal.Fence, FinishedAt: now})
		}
	}
	return steps
}

// refuseUnlessInDoubt keeps a mistyped name from running the step that was meant.
func (d Decision) refuseUnlessInDoubt(signal *Signal) error {
	for _, name := range d.StepsDone {
		if !slices.Contains(signal.StepsBegun, name) {
			return &refusal{ErrWrongPhase, fmt.Sprintf("it has no step %q in doubt", name)}
		}
	}
	return nil
}

func (d Decision) validateSteps() error {
	switch {
	case d.FromStart && d.Action != ActionRetry:
		return invalid("fromStart", "is only for a retry")
	case len(d.StepsDone) > 0 && d.Action != ActionRetry:
		return invalid("stepsDone", "is only for a retry")
	case len(d.StepsDone) > 0 && d.FromStart:
		return invalid("fromStart", "forgets every step, so none can be recorded as done with it")
	}
	return cmp.Or(seq.Map(d.StepsDone, func(name string) error { return CheckStep(name, 0) })...)
}
