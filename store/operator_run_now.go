package store

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
)

var hastening = operation{
	wrongPhase: "it has no time to wait for: it is",
	onlyEarly:  true,
	refuse:     refuseDamaged,
	statement:  (*Store).runNowStatement,
	write:      (*Store).writeRunNow,
}

// runNowStatement lifts nothing but the wait for a time.
func (s *Store) runNowStatement(m move) statement {
	return statement{m.sameFence(), m.update(bson.M{"parked": false}, bson.M{"$min": bson.M{"runAt": m.record.At}})}
}

func (s *Store) writeRunNow(ctx context.Context, m move) (written bool, err error) {
	return s.applyMove(ctx, m, s.runNowStatement(m))
}
