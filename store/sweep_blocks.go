package store

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// blockLapsed is the pipeline test for a block whose time is up.
func blockLapsed() bson.M { return expr.And(inPhase(unblocking.from), expr.Reached("$blockedUntil")) }

// endBlock ends the block of d, if its time is up.
func (s *Store) endBlock(ctx context.Context, d *document) (written bool, err error) {
	now, err := s.db.Now(ctx)
	if err != nil {
		return false, err
	}
	update := unblocking.update(s.finishedFields(&d.Signal, unblocking.to, now), nil)
	return s.applyTransition(ctx, unblocking, d, bson.M{"$expr": blockLapsed()}, update)
}

// endBlocks ends the blocks whose time is up.
func (s *sweep) endBlocks(ctx context.Context) error {
	_, err := s.writeEach(ctx, paging{index: schema.ByPhase, filter: unblocking.matching(bson.M{"$expr": blockLapsed()}), write: s.unlessLocked(s.endBlock)})
	return err
}
