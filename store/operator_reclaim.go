package store

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

var reclaiming = operation{
	wrongPhase: "it has no claim: it is",
	refuse:     refuseDamaged,
	foresee:    (*Store).refuseUnlessSilent,
	write:      (*Store).writeReclaim,
}

// silent is the operator's reclaim rule. It is the first half of abandoned: the claim has
// had no heartbeat for the window that its worker relies on. The operator answers for the
// second, by knowing that the worker which set the timeout is gone.
func silent() bson.M {
	return bson.M{"$expr": bson.M{"$lt": bson.A{"$claimedAt", bson.M{"$subtract": bson.A{"$$NOW", workersWindow(defaults.ReclaimAfter)}}}}}
}

// refuseUnlessSilent returns a refusal if the claim on d stands, and its worker has been heard from.
func (s *Store) refuseUnlessSilent(ctx context.Context, d *document) error {
	heard := expr.Merge(underToken(d.Token), bson.M{"$nor": bson.A{silent()}})
	found, err := s.db.ReadAll(ctx, schema.ByID, d.where(heard), db.Project("_id"))
	if len(found) > 0 {
		return &refusal{ErrWrongPhase, "its worker has been heard from within the reclaim window"}
	}
	return err
}

func (s *Store) writeReclaim(ctx context.Context, m move) (written bool, err error) {
	// A read goes by the shard's clock, where the write would go by that of a mongos.
	if err := s.refuseUnlessSilent(ctx, m.document); err != nil {
		return false, err
	}
	// An ending keeps only the last entries of each list.
	if len(m.Unaudited) >= db.ListLength/2 {
		return false, &refusal{ErrWrongPhase, "earlier actions on it have yet to reach the audit trail"}
	}
	e := reclaimOf(m.document, m.record.At)
	e.action = &m
	w := newEndingWrite(m.document, e, 0)
	if err := s.endAlone(ctx, w, silent()); err != nil {
		return false, err
	}
	if !w.written {
		return false, s.refuseUnlessSilent(ctx, m.document)
	}
	s.afterEndings(ctx, w)
	return true, nil
}
