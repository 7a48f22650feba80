package store

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
)

// Cancel ends a signal that is Waiting, Pending, Blocked or in review, and returns it. If
// the signal is Processing, its worker is asked to stop at its next heartbeat: the
// signal may still complete, but never returns to Pending. Any other phase gives
// [ErrWrongPhase].
func (s *Store) Cancel(ctx context.Context, id string) (Signal, error) {
	return s.actOnID(ctx, ActionCancel, id)
}

// CancelAll is [Store.Cancel] for all that filter selects, but it skips signals in
// review unless the filter asks for those or names them. With dryRun it only
// says what it would do. The summary is true even with an error.
func (s *Store) CancelAll(ctx context.Context, filter Filter, dryRun bool) (Summary, error) {
	return s.actOnFilter(ctx, ActionCancel, filter, dryRun)
}

var cancelling = operation{
	wrongPhase:     "it is already",
	anyFence:       true,
	changesNothing: func(signal *Signal) bool { return signal.Phase == Processing && signal.CancelRequested },
	statement:      (*Store).cancelStatement,
	write:          (*Store).writeCancel,
}

func (s *Store) cancelStatement(m move) statement {
	if m.t.to == Processing {
		return statement{m.sameFence(), m.update(bson.M{"cancelRequested": true}, nil)}
	}
	unset := schema.Keys("requiresManualReview", "blockedUntil", "waitingFor")
	return statement{m.sameFence(), m.update(s.finishedFields(&m.Signal, m.t.to, m.record.At), bson.M{"$unset": unset})}
}

func (s *Store) writeCancel(ctx context.Context, m move) (written bool, err error) {
	return s.applyMove(ctx, m, s.cancelStatement(m))
}
