package store

import (
	"context"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/dispatch"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A waiter is a Pending signal, as far as its wait is concerned. In a damaged one, any
// field but the queue may have another type.
type waiter struct {
	Queue     string        `bson:"_id"`
	Priority  bson.RawValue `bson:"priority"`
	RunAt     bson.RawValue `bson:"runAt"`
	CreatedAt bson.RawValue `bson:"createdAt"`
}

// times returns when w falls due and when it was stored, or false if it is damaged.
func (w waiter) times() (due, stored time.Time, sound bool) {
	due, hasDue := w.RunAt.TimeOK()
	stored, hasStored := w.CreatedAt.TimeOK()
	return due, stored, hasDue && hasStored
}

// waits has, for each queue, the earliest beginning of a wait that has been seen.
type waits map[string]time.Time

func (w waits) note(queue string, began time.Time) {
	if earliest, known := w[queue]; !known || began.Before(earliest) {
		w[queue] = began
	}
}

// oldestPending finds when the longest wait of each queue began, which may be in the future.
// A wait begins once the signal is both stored and due. No index is in that order. So unless it is
// to read all, it tries the two orders that there are, and reads a whole queue only if neither settles it.
func (s *Store) oldestPending(ctx context.Context, readAll bool) (waits, error) {
	found := waits{}
	if readAll {
		return found, s.noteAll(ctx, found, schema.ByPhase, bson.M{"phase": Pending})
	}
	unsettled, err := s.noteFirstStored(ctx, found)
	if err != nil || len(unsettled) == 0 {
		return found, err
	}
	parked := bson.M{"parked": true, "phase": Pending, "queue": expr.In(unsettled), "target": bson.M{"$gt": ""}}
	if err := s.noteAll(ctx, found, schema.TargetLine, parked); err != nil {
		return nil, err
	}
	unsettled, err = s.noteFirstDue(ctx, found, unsettled)
	if err != nil || len(unsettled) == 0 {
		return found, err
	}
	due := bson.M{"parked": false, "phase": Pending, "queue": expr.In(unsettled), "runAt": bson.M{"$lte": s.db.At(time.Now())}}
	return found, s.noteAll(ctx, found, schema.Ready, due)
}

// noteFirstStored looks at the signal of each queue that was stored first. If that was due
// at once, none has waited longer. It returns the other queues.
func (s *Store) noteFirstStored(ctx context.Context, found waits) (unsettled []string, err error) {
	firsts, err := db.Aggregate[waiter](ctx, s.db, s.db.Signals, through(schema.ByPhase),
		firstOfEachQueue(bson.M{"phase": Pending}, oldestFirst, "runAt", "createdAt")...)
	for _, first := range firsts {
		if due, stored, sound := first.times(); sound && !due.After(stored) {
			found.note(first.Queue, stored)
		} else {
			unsettled = append(unsettled, first.Queue)
		}
	}
	return unsettled, err
}

// noteFirstDue looks at the first ready signal of each priority in queues, with a command for
// each priority in use. Unless one was stored after it was due, no ready signal has waited
// longer than they. It returns the queues that have such a one.
func (s *Store) noteFirstDue(ctx context.Context, found waits, queues []string) ([]string, error) {
	unsettled := map[string]bool{}
	for below := int64(maxPriority + 1); len(queues) > 0 && below > -maxPriority; {
		firsts, err := askEachQueue[waiter](ctx, s, bson.M{"phase": Pending, "queue": expr.In(queues)},
			bson.M{"$match": bson.M{"phase": Pending, "parked": false, "priority": bson.M{"$lt": below}}},
			bson.M{"$sort": dispatch.ClaimOrder}, bson.M{"$limit": 1}, bson.M{"$project": schema.Keys("priority", "runAt", "createdAt")})
		if err != nil {
			return nil, err
		}
		queues = nil
		highest := int64(-maxPriority)
		for _, first := range firsts {
			due, stored, sound := first.times()
			if !sound || due.Before(stored) {
				unsettled[first.Queue] = true
				continue
			}
			found.note(first.Queue, due)
			priority, _ := first.Priority.AsInt64OK()
			queues, highest = append(queues, first.Queue), max(highest, priority)
		}
		below = min(highest, below-1)
	}
	return slices.Collect(maps.Keys(unsettled)), nil
}

// noteAll looks at every signal that filter matches through index.
func (s *Store) noteAll(ctx context.Context, found waits, index string, filter bson.M) error {
	type wait struct {
		Queue string    `bson:"_id"`
		Began time.Time `bson:"began"`
	}
	sound := expr.And(expr.IsA("$queue", "string"), expr.IsA("$runAt", "date"), expr.IsA("$createdAt", "date"))
	longest, err := db.Aggregate[wait](ctx, s.db, s.db.Signals, through(index),
		bson.M{"$match": expr.Merge(filter, bson.M{"$expr": sound})},
		bson.M{"$group": bson.M{"_id": "$queue", "began": bson.M{"$min": bson.M{"$max": bson.A{"$runAt", "$createdAt"}}}}})
	for _, w := range longest {
		found.note(w.Queue, w.Began)
	}
	return err
}
