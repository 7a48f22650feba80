// Package tally counts the claims that end, for the reclaim rate.
//
// The counts are kept in the database, because a worker that crashes would take
// its own with it. There is a counter for each second and queue, and for each
// worker that lost claims in that second.
package tally

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
)

const (
	// Retention is how long a counter is kept.
	Retention  = 2 * time.Hour
	flushEvery = time.Second
)

type counterKey struct {
	At    time.Time `bson:"at"`
	Queue string    `bson:"queue"`
	// Worker is set if the claims were reclaimed.
	Worker    string `bson:"worker"`
	Reclaimed bool   `bson:"reclaimed"`
}

// A Tally stores its counts in the background, about once a second.
type Tally struct {
	db *db.DB

	mu sync.Mutex
	// fresh holds what has been counted since the last flush began.
	fresh map[counterKey]int64
	// flushing is set while keepFlushing runs.
	flushing bool

	flushMu sync.Mutex
	// unconfirmed is a flush that may or may not have been stored. It is sent again
	// unchanged, and its id keeps it from counting twice.
	unconfirmed []mongo.WriteModel
}

// New starts nothing.
func New(database *db.DB) *Tally { return &Tally{db: database} }

// Ended counts a claim that its worker ended.
func (t *Tally) Ended(queue string) { t.count(counterKey{Queue: queue}) }

// Reclaimed counts a claim that was taken back from worker.
func (t *Tally) Reclaimed(queue, worker string) {
	t.count(counterKey{Queue: queue, Worker: worker, Reclaimed: true})
}

func (t *Tally) count(key counterKey) {
	key.At = t.db.At(time.Now()).Truncate(time.Second)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.fresh == nil {
		t.fresh = map[counterKey]int64{}
	}
	t.fresh[key]++
	if !t.flushing {
		t.flushing = true
		t.db.GoBackground(t.keepFlushing)
	}
}

// keepFlushing returns when there is nothing left to store.
func (t *Tally) keepFlushing(ctx context.Context) {
	for more := true; more && pace.Sleep(ctx, flushEvery); {
		err := t.Flush(ctx)
		t.mu.Lock()
		more = err != nil || len(t.fresh) > 0
		t.flushing = more
		t.mu.Unlock()
	}
}

// Flush stores all that has been counted so far.
func (t *Tally) Flush(ctx context.Context) error {
	t.flushMu.Lock()
	defer t.flushMu.Unlock()
	if err := t.send(ctx); err != nil {
		return err
	}
	t.mu.Lock()
	fresh := t.fresh
	t.fresh = nil
	t.mu.Unlock()

	id := rand.Int64()
	for key, n := range fresh {
		t.unconfirmed = append(t.unconfirmed,
			mongo.NewUpdateOneModel().SetFilter(bson.M{"_id": key}).SetUpsert(true).
				SetUpdate(bson.M{"$setOnInsert": bson.M{"expireAt": key.At.Add(Retention)}}),
			mongo.NewUpdateOneModel().SetFilter(bson.M{"_id": key, "flushes": bson.M{"$ne": id}}).
				SetUpdate(bson.M{"$inc": bson.M{"claims": n}, "$push": bson.M{"flushes": id}}))
	}
	return t.send(ctx)
}

func (t *Tally) send(ctx context.Context) error {
	if len(t.unconfirmed) == 0 {
		return nil
	}
	ctx, done := t.db.WithDeadline(ctx)
	defer done()
	if _, err := t.db.Collection(schema.Counters).BulkWrite(ctx, t.unconfirmed); err != nil {
		return err
	}
	t.unconfirmed = nil
	return nil
}
