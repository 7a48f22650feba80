package store

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/store/internal/expr"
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
	return statement{
		conditions: expr.Merge(m.sameFence(), bson.M{"runAt": bson.M{"$gt": m.record.At}}),
		update:     m.update(bson.M{"parked": false, "runAt": m.record.At}, nil),
	}
}

func (s *Store) writeRunNow(ctx context.Context, m move) (written bool, err error) {
	return s.applyMove(ctx, m, s.runNowStatement(m))
}
