package store

import (
	"context"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// blockLapsed is the pipeline test for a block whose time is up.
func blockLapsed() bson.M {
	return bson.M{"$and": bson.A{bson.M{"$eq": bson.A{"$phase", unblocking.from}}, expr.Reached("$blockedUntil")}}
}

// unblockedFields is what such a signal becomes, as pipeline fields.
func (s *Store) unblockedFields() bson.M {
	return unblocking.setting(bson.M{"holds": false, "finishedAt": "$$NOW", "expireAt": expr.FromNow(s.cfg.FailedRetention)})
}

// endBlocks ends the blocks whose time is up.
func (s *sweep) endBlocks(ctx context.Context) error {
	lapsed := bson.M{"$expr": blockLapsed()}
	return s.eachPage(ctx, unblocking.matching(lapsed), func(page []*document) (progress bool, err error) {
		update := unblocking.update(s.finishedFields(unblocking.to, s.db.At(time.Now())), nil)
		var ended atomic.Bool
		err = db.ForEachParallel(page, func(_ int, d *document) error {
			written, err := s.applyTransition(ctx, unblocking, d, lapsed, update)
			if written {
				ended.Store(true)
			}
			return err
		})
		return ended.Load(), err
	})
}
