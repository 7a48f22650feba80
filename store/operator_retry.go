package store

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
)

// Retry makes a signal Pending again, with its attempts afresh, and returns it.
// That settles a review or a block, and is the only way for an at-most-once
// signal to spin twice. A signal that is Waiting, Pending, Processing or Completed gives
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
	refuse:     refuseDamaged,
	foresee:    (*Store).foreseeTwin,
	write:      (*Store).writeRetry,
}

func (s *Store) writeRetry(ctx context.Context, st step) (written bool, err error) {
	fields := bson.M{"parked": false, "attempt": 0, "holds": st.Fingerprint != ""}
	operators := bson.M{
		"$currentDate": bson.M{"runAt": true},
		"$unset": schema.Keys("token", "claimedBy", "claimedAt", "acknowledged", "timeout", "cancelRequested", "cancelReason",
			"startBy", "waitingFor", "successor", "finishedAt", "expireAt", "requiresManualReview", "blockedUntil", "blockReason"),
	}
	written, err = s.applyStep(ctx, st, fields, operators)
	if db.RefusedByIndex(err) { // what keeps the twin's hold may be over
		err = s.clearLapsedHold(ctx, st.identity())
		if err == nil {
			written, err = s.applyStep(ctx, st, fields, operators)
		}
	}
	if db.RefusedByIndex(err) {
		return false, refusalOf(ErrActiveTwin)
	}
	return written, err
}
