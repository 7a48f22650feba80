package store

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/store/internal/expr"
)

// An operation is how an action is carried out on one signal. Which phases it
// applies to, and what they become, is the lifecycle's to say.
type operation struct {
	// wrongPhase begins the reason for skipping a signal in any other phase.
	wrongPhase string
	// reruns says that the signal will spin again. That needs its fingerprint back
	// and, if it is at most once, the operator's consent.
	reruns bool
	// onlyReviews says that the action applies to nothing else, so a filter need not ask for them.
	onlyReviews bool
	// anyFence says that the action still applies to a signal that is claimed meanwhile.
	anyFence bool
	// onlyEarly says that the action applies only to a signal that is not due yet.
	onlyEarly bool
	// refuse, if set, gives a further reason to skip a signal, or nil.
	refuse func(*Signal) error
	// foresee, if set, returns for a dry run the refusal that the write would meet, or nil.
	foresee func(*Store, context.Context, *document) error
	// changesNothing, if set, reports that the action is accepted but was already done.
	changesNothing func(*Signal) bool
	// statement, if set, returns what write sends, so that many moves can go in one batch.
	// It must be the same for moves of one [likeness].
	statement func(*Store, move) statement
	// needsOwnWrite, if set, reports that write does more for a signal than its statement would.
	needsOwnWrite func(*Signal) bool
	// write makes the transition, unless the signal has changed since it was read.
	write func(*Store, context.Context, move) (written bool, err error)
}

// A move is an action on one signal.
type move struct {
	*document
	t        transition
	record   ActionRecord
	decision *Decision
	// note is the record as the audit trail will have it.
	note auditNote
	// ticket is set while the move is in a batch.
	ticket string
	// alone keeps the move out of any batch.
	alone bool
	// givenUp, if set, is the time in the record of a batch that may yet make the move.
	// The move counts as unconfirmed until it is applied by itself.
	givenUp time.Time
}

// A statement is a move's write. The transition and the repeat rules add to its conditions.
type statement struct{ conditions, update bson.M }

// A storedRecord is an entry of a signal's actions.
type storedRecord struct {
	ActionRecord `bson:",inline"`
	// Ticket tells a batch's write from that of another operator, who may have the same name and the same millisecond.
	Ticket string `bson:"ticket,omitempty"`
}

// update is the move's write: its transition, its record and its note, with fields and operators.
func (m move) update(fields, operators bson.M) bson.M {
	if m.Damage != "" { // a $push would fail if a list is what is damaged
		return m.t.update(expr.Merge(fields, bson.M{"actions": append(m.Actions, m.record), "unaudited": append(m.Unaudited, m.note)}), operators)
	}
	push := bson.M{"actions": appending(storedRecord{m.record, m.ticket}), "unaudited": m.note}
	return m.t.update(fields, expr.Merge(operators, bson.M{"$push": push}))
}

// applyMove makes m, unless its signal has changed since it was read.
func (s *Store) applyMove(ctx context.Context, m move, st statement) (written bool, err error) {
	return s.applyTransition(ctx, m.t, m.document, st.conditions, st.update)
}

// check returns the transition that action makes of signal now, or a refusal.
func (op operation) check(action Action, signal *Signal, now time.Time) (transition, error) {
	t, allowed := signal.transitionFor(action)
	switch {
	case !allowed:
		return t, &refusal{ErrWrongPhase, op.wrongPhase + " " + string(signal.Phase)}
	case op.onlyEarly && signal.Damage == "" && !signal.RunAt.After(now):
		return t, &refusal{ErrWrongPhase, "it is already due"}
	case op.refuse != nil:
		return t, op.refuse(signal)
	}
	return t, nil
}

func refuseDamaged(signal *Signal) error {
	if signal.Damage != "" {
		return &refusal{ErrWrongPhase, "its stored document is damaged"}
	}
	return nil
}

// A refusal is why a signal is skipped: a sentinel error, in words for an operator.
type refusal struct {
	kind   error
	reason string
}

func refusalOf(kind error) *refusal { return &refusal{kind, kind.Error()} }

func (r *refusal) Error() string { return r.reason }
func (r *refusal) Unwrap() error { return r.kind }

// sameFence tells d from a later round of the same phase. With the phase that a
// transition matches, it keeps a write from applying to a signal that has moved on.
func (d *document) sameFence() bson.M {
	if d.Damage != "" {
		return nil
	}
	return bson.M{"fence": d.Fence}
}
