package tally

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
)

// A Sum adds up the stored counters of one group.
type Sum[Group any] struct {
	Group Group `bson:"_id"`
	// Ended includes Reclaimed.
	Ended     int64 `bson:"ended"`
	Reclaimed int64 `bson:"reclaimed"`
}

// A Source is a queue and, for claims that were reclaimed, the worker that lost them.
type Source struct {
	Queue  string `bson:"queue"`
	Worker string `bson:"worker"`
}

// BySource sums the counters from since on.
func (t *Tally) BySource(ctx context.Context, since time.Time) ([]Sum[Source], error) {
	return sum[Source](ctx, t.db, since, nil, bson.M{"queue": "$_id.queue", "worker": "$_id.worker"})
}

// ByStep sums the counters of some queues, or of all for nil. Each group is the
// number of whole steps after since.
func (t *Tally) ByStep(ctx context.Context, since time.Time, queues []string, step time.Duration) ([]Sum[int], error) {
	return sum[int](ctx, t.db, since, queues,
		bson.M{"$floor": bson.M{"$divide": bson.A{bson.M{"$subtract": bson.A{"$_id.at", since}}, step.Milliseconds()}}})
}

func sum[Group any](ctx context.Context, database *db.DB, since time.Time, queues []string, groupBy bson.M) ([]Sum[Group], error) {
	// Keys compare by their first field first, so this is a range of the _id index.
	filter := bson.M{"_id": bson.M{"$gte": counterKey{At: since}}}
	if queues != nil {
		filter["_id.queue"] = bson.M{"$in": queues}
	}
	return db.Aggregate[Sum[Group]](ctx, database, database.Collection(schema.Counters), options.Aggregate(),
		bson.M{"$match": filter},
		bson.M{"$group": bson.M{
			"_id":       groupBy,
			"ended":     bson.M{"$sum": "$claims"},
			"reclaimed": bson.M{"$sum": bson.M{"$cond": bson.A{"$_id.reclaimed", "$claims", 0}}},
		}})
}
