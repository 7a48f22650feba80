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
func (s *Store) writeMarkDone(ctx context.Context, m move) (written bool, err error) {
	filter := m.where(m.t.matching(m.sameRules(m.sameFence())))
	update := m.update(s.finishedFields(&m.Signal, m.t.to, m.record.At), bson.M{"$unset": schema.Keys("requiresManualReview", "token", "stepsBegun")})
	err = s.db.AtomicallyIf(ctx, m.Fingerprint != "", func(ctx context.Context) (err error) {
		written, err = s.db.UpdateOne(ctx, filter, update)
		if written && m.Fingerprint != "" {
			return s.resetStreak(ctx, m.identity())
		}
		return err
	})
	if !written || err != nil {
		return false, err
	}
	s.afterTransition(ctx, m.t, subject{Signal: &m.Signal})
	return true, nil
}
