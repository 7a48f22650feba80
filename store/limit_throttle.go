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
	if group == "" {
		return s.extendThrottle(ctx, throttleMark{schema.Queues, queue, "throttledUntil"}, delay)
	}
	if err := s.extendThrottle(ctx, throttleMark{schema.Groups, groupKey(queue, group), "throttledUntil"}, delay); err != nil {
		return err
	}
	return s.extendThrottle(ctx, throttleMark{schema.Queues, queue, "groupsThrottledUntil"}, delay)
}

// A throttleMark is a field that says when a throttle ends.
type throttleMark struct{ collection, id, field string }

// extendThrottle moves a mark to delay from now, unless it is later. Spins are told to slow down all
// at once, and their writes would fill the server as they waited for a claim's lock. So they share one.
func (s *Store) extendThrottle(ctx context.Context, mark throttleMark, delay time.Duration) error {
	now, err := s.db.Now(ctx)
	if err != nil {
		return err
	}
	write := func() (any, error) { return s.writeThrottle(context.WithoutCancel(ctx), mark, delay) }
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case written := <-s.throttles.DoChan(mark.collection+"/"+mark.field+"/"+mark.id, write):
			if written.Err != nil || !written.Val.(time.Time).Before(now.Add(delay)) {
				return written.Err
			}
			if current := s.db.At(time.Now()); current.Before(now) { // the clock has stepped back
				now = current
			}
		}
	}
}

// writeThrottle returns a time that the mark has reached.
func (s *Store) writeThrottle(ctx context.Context, mark throttleMark, delay time.Duration) (until time.Time, err error) {
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	until = s.db.At(time.Now()).Add(delay)
	times := bson.M{mark.field: until}
	if mark.collection == schema.Groups {
		times["expireAt"] = until
	}
	_, err = s.db.Collection(mark.collection).UpdateByID(ctx, mark.id, bson.M{"$max": times}, options.UpdateOne().SetUpsert(true))
	return until, err
}

// Throttle is [Store.Throttle]. There is no other signal to hold back, so it only snoozes.
func (r *Rehearsal) Throttle(ctx context.Context, c *Claim, delay time.Duration) (Phase, error) {
	return r.Snooze(ctx, c, delay)
}
