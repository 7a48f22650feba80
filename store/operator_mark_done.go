package store

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
)

var markingDone = operation{
	wrongPhase:  "it awaits no review: it is",
	onlyReviews: true,
	write:       (*Store).writeMarkDone,
}

// writeMarkDone has the effects of a success: a cooldown begins, and the fingerprint's streak ends.
func (s *Store) writeMarkDone(ctx context.Context, st step) (written bool, err error) {
	filter := st.where(st.t.matching(st.sameRules(st.sameFence())))
	update := st.update(s.finishedFields(&st.Signal, st.t.to, st.record.At), bson.M{"$unset": schema.Keys("requiresManualReview", "token")})
	err = s.db.AtomicallyIf(ctx, st.Fingerprint != "", func(ctx context.Context) (err error) {
		written, err = s.db.UpdateOne(ctx, filter, update)
		if written && st.Fingerprint != "" {
			return s.resetStreak(ctx, st.identity())
		}
		return err
	})
	if !written || err != nil {
		return false, err
	}
	s.afterTransition(ctx, st.t, subject{Signal: &st.Signal})
	return true, nil
}
