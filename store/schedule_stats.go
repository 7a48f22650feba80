package store

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
)

// OverdueStats says how far behind the schedules of one queue are.
type OverdueStats struct {
	// Queue is that of their requests.
	Queue string
	// Overdue is how long the oldest tick that nobody has dealt with has been due.
	Overdue time.Duration
}

// OverdueSchedules has an entry for each queue with a tick that is due, in the order of their
// names. It leaves out a backlog, which waits on purpose, and reads no schedule that is far from its next tick.
func (s *Store) OverdueSchedules(ctx context.Context) ([]OverdueStats, error) {
	now, err := s.db.Now(ctx)
	if err != nil {
		return nil, wrap("find overdue schedules", err)
	}
	type row struct {
		Queue  string    `bson:"_id"`
		Oldest time.Time `bson:"oldest"`
	}
	rows, err := db.Aggregate[row](ctx, s.db, s.schedules(), options.Aggregate(),
		bson.M{"$match": bson.M{
			"checkAt":      bson.M{"$lte": now.Add(retryInvalidAfter + db.ClockTolerance)}, // which takes in those set aside
			"state.nextAt": bson.M{"$lte": now}, "spec.queue": bson.M{"$type": "string"},
		}},
		bson.M{"$group": bson.M{"_id": "$spec.queue", "oldest": bson.M{"$min": "$state.nextAt"}}},
		bson.M{"$sort": bson.M{"_id": 1}},
	)
	return seq.Map(rows, func(r row) OverdueStats { return OverdueStats{r.Queue, now.Sub(r.Oldest)} }), wrap("find overdue schedules", err)
}
