package bench

import (
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store"
)

// verify checks that n signals were claimed once, and completed.
func (s scratch) verify(ctx context.Context, n int) error {
	return s.expect(ctx, n, bson.M{"phase": store.Completed, "fence": 1})
}

// expect checks that exactly n signals match want.
func (s scratch) expect(ctx context.Context, n int, want bson.M) error {
	found, err := s.signals.CountDocuments(ctx, want)
	if err == nil && int(found) != n {
		return fmt.Errorf("%d signals should match %v, and %d do", n, want, found)
	}
	return err
}

// verifyNoOverlap checks that, by the database's clock, no signal was claimed before the previous one of its target had finished.
func (s scratch) verifyNoOverlap(ctx context.Context) error {
	cursor, err := s.signals.Find(ctx, bson.M{}, options.Find().SetAllowDiskUse(true).
		SetSort(schema.Keys("claimedAt", "finishedAt")).SetProjection(bson.M{"target": 1, "claimedAt": 1, "finishedAt": 1}))
	if err != nil {
		return err
	}
	defer cursor.Close(ctx)
	freeAt := map[string]time.Time{}
	for cursor.Next(ctx) {
		var signal store.Signal
		if err := cursor.Decode(&signal); err != nil {
			return err
		}
		if signal.ClaimedAt.IsZero() || signal.FinishedAt.IsZero() {
			return fmt.Errorf("signal %s does not say when it was claimed and when it finished", signal.ID)
		}
		if signal.ClaimedAt.Before(freeAt[signal.Target]) {
			return fmt.Errorf("signal %s was claimed while its target %s was busy", signal.ID, signal.Target)
		}
		freeAt[signal.Target] = signal.FinishedAt
	}
	return cursor.Err()
}
