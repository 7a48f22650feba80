package dispatch

import (
	"context"
	"time"

	"github.com/rs/zerolog"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/feed"
)

// Wait returns when queue may have work, after poll at the latest, or when ctx ends.
func (d *Dispatcher) Wait(ctx context.Context, queue string, poll time.Duration) {
	q := d.acquire(queue)
	defer d.release(q)
	d.arrivals.Join()
	defer d.arrivals.Leave()
	timer := time.NewTimer(poll)
	defer timer.Stop()
	select {
	case <-q.wakeup:
	case <-timer.C:
	case <-ctx.Done():
	}
}

// newArrivals returns the feed that notifies a queue of each insert and requeue.
func (d *Dispatcher) newArrivals(log zerolog.Logger) *feed.Feed {
	return &feed.Feed{
		DB: d.db, Log: log, Doing: "watch for new signals (polling meanwhile)", Linger: 250 * time.Millisecond,
		Pipeline: []bson.M{
			{"$match": bson.M{"$or": []bson.M{
				{"operationType": "insert"},
				{"updateDescription.updatedFields.phase": schema.Pending},
				{"updateDescription.updatedFields.parked": false},
			}}},
			{"$project": bson.M{"queue": "$fullDocument.queue"}},
		},
		Document: options.UpdateLookup,
		Opened:   d.notifyAll,
		Event:    func(event bson.Raw) { d.Notify(db.StringAt(event, "queue")) },
	}
}
