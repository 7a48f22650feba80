package store

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
)

// Throttle is [Store.Snooze], and also keeps the whole fleet from claiming any signal of the same
// group for delay, or of the same queue if the signal has no group. It never shortens a throttle that
// is in force, and a former owner throttles nothing. The queue need have no limits.
func (s *Store) Throttle(ctx context.Context, c *Claim, delay time.Duration) (Phase, error) {
	if err := checkSpan("delay", delay); err != nil {
		return "", err
	}
	// The throttle comes first, or the next signal could take the seat that the snooze frees.
	d, err := s.reload(ctx, c)
	if err == nil && d.isUnder(c) && delay > 0 {
		err = s.throttle(ctx, d.Queue, d.Group, delay)
	}
	if err != nil {
		return "", wrap("throttle", err)
	}
	return s.Snooze(ctx, c, delay)
}

func (s *Store) throttle(ctx context.Context, queue, group string, delay time.Duration) error {
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	now, err := s.db.Now(ctx)
	if err != nil {
		return err
	}
	until := now.Add(delay)
	extend := func(collection, id string, times bson.M) error {
		_, err := s.db.Collection(collection).UpdateByID(ctx, id, bson.M{"$max": times}, options.UpdateOne().SetUpsert(true))
		return err
	}
	if group == "" {
		return extend(schema.Queues, queue, bson.M{"throttledUntil": until})
	}
	if err := extend(schema.Groups, groupKey(queue, group), bson.M{"throttledUntil": until, "expireAt": until}); err != nil {
		return err
	}
	return extend(schema.Queues, queue, bson.M{"groupsThrottledUntil": until})
}

// Throttle is [Store.Throttle]. There is no other signal to hold back, so it only snoozes.
func (r *Rehearsal) Throttle(ctx context.Context, c *Claim, delay time.Duration) (Phase, error) {
	return r.Snooze(ctx, c, delay)
}
