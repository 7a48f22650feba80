package store

import (
	"context"
	"errors"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
)

// A usage is what is stored of a queue's or a group's use of its limits. Its claims are
// not: they are counted from the signals, so no crash can lose a seat.
type usage struct {
	Bucket         bucket    `bson:"bucket"`
	ThrottledUntil time.Time `bson:"throttledUntil"`
}

// A queuePolicy is a queue's document.
type queuePolicy struct {
	Queue  string `bson:"_id"`
	Paused bool   `bson:"paused"`
	Limits Limits `bson:"limits"`
	Usage  usage  `bson:",inline"`
	// GroupsThrottledUntil is when the last throttle of any of its groups ends.
	GroupsThrottledUntil time.Time `bson:"groupsThrottledUntil"`
	// Beat is new with each claim under its limits, and nil before the first.
	Beat *int64 `bson:"beat"`
	// RateClock is not stored: see policyAt.
	RateClock time.Time `bson:"rateClock"`
}

// policyAt projects a queue's document, with a time by the clock of the server that has it. Rates
// count by that clock alone. Any other, as of a mongos, would see room too early or too late.
func policyAt(clock string) bson.D {
	return append(schema.Keys("paused", "limits", "bucket", "throttledUntil", "groupsThrottledUntil", "beat"), bson.E{Key: "rateClock", Value: clock})
}

// restricts reports whether a limit or a throttle is in force.
func (p queuePolicy) restricts(now time.Time) bool {
	return !p.Limits.IsZero() || p.Usage.ThrottledUntil.After(now) || p.GroupsThrottledUntil.After(now)
}

// restrictsGroups reports whether a signal's group has a say in its claim.
func (p queuePolicy) restrictsGroups(now time.Time) bool {
	return p.Limits.GroupConcurrency > 0 || !p.Limits.GroupRate.IsZero() || p.GroupsThrottledUntil.After(now)
}

func (s *Store) policyOf(ctx context.Context, queue string, opts ...options.Lister[options.FindOneOptions]) (queuePolicy, error) {
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	policy := queuePolicy{Queue: queue}
	err := s.db.Collection(schema.Queues).FindOne(ctx, bson.M{"_id": queue}, opts...).Decode(&policy)
	if errors.Is(err, mongo.ErrNoDocuments) {
		err = nil
	}
	return policy, err
}

// groupKey is the id of a group's document, which expires once it has nothing to say. No queue's name has a slash.
func groupKey(queue, group string) string { return queue + "/" + group }

// groupsOf matches the documents of all of a queue's groups. In ASCII a zero follows the slash.
func groupsOf(queue string) bson.M {
	return bson.M{"_id": bson.M{"$gt": groupKey(queue, ""), "$lt": queue + "0"}}
}

// usageOfGroups leaves out the groups that have no document.
func (s *Store) usageOfGroups(ctx context.Context, queue string, groups []string) (map[string]usage, error) {
	type row struct {
		Key   string `bson:"_id"`
		Usage usage  `bson:",inline"`
	}
	keys := make([]string, len(groups))
	for i, group := range groups {
		keys[i] = groupKey(queue, group)
	}
	rows, err := db.Find[row](ctx, s.db, s.db.Collection(schema.Groups), bson.M{"_id": bson.M{"$in": keys}})
	usages := make(map[string]usage, len(rows))
	for _, r := range rows {
		usages[strings.TrimPrefix(r.Key, groupKey(queue, ""))] = r.Usage
	}
	return usages, err
}
