package feed

import (
	"context"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// Endings tells those who wait for single signals when to look at them. All of
// them share one stream, and one clock for polling. It is safe for concurrent use.
type Endings struct {
	feed *Feed

	mu sync.Mutex
	// waiters has the channel of each waiter, by its signal's id.
	waiters map[string]map[chan struct{}]bool
	polling bool
}

// pollEvery paces the waiters where no stream is prompt. Through a mongos, an event waits for word from every shard.
const pollEvery = 250 * time.Millisecond

// NewEndings starts nothing. A signal ends by entering one of phases.
func NewEndings[Phase ~string](database *db.DB, log zerolog.Logger, phases []Phase) *Endings {
	e := &Endings{waiters: map[string]map[chan struct{}]bool{}}
	e.feed = &Feed{
		DB: database, Log: log, Doing: "watch for signals that end (polling meanwhile)", Linger: 2 * time.Second,
		Pipeline: []bson.M{
			{"$match": bson.M{"$or": []bson.M{
				{"updateDescription.updatedFields.phase": expr.In(phases)},
				{"operationType": expr.In([]string{"replace", "delete"})}, // as by hand
			}}},
			{"$project": bson.M{"signal": "$documentKey._id"}},
		},
		Document: options.Default,
		Opened:   e.notifyAll,
		Event:    func(event bson.Raw) { e.Notify(db.StringAt(event, "signal")) },
	}
	return e
}

// Await calls look at once, and again whenever the signal may have ended, until look reports true or ctx ends.
func (e *Endings) Await(ctx context.Context, id string, look func() (over bool)) {
	hint := make(chan struct{}, 1)
	e.add(id, hint) // before the first look, so that nothing falls between
	defer e.remove(id, hint)
	if look() {
		return
	}
	e.feed.Join()
	defer e.feed.Leave()
	for over := false; !over; over = look() {
		select {
		case <-hint:
		case <-e.feed.DB.Lifetime().Done(): // look will fail
		case <-ctx.Done():
			return
		}
	}
}

func (e *Endings) add(id string, hint chan struct{}) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.waiters[id] == nil {
		e.waiters[id] = map[chan struct{}]bool{}
	}
	e.waiters[id][hint] = true
	if !e.polling {
		e.polling = true
		e.feed.DB.GoBackground(e.poll)
	}
}

func (e *Endings) remove(id string, hint chan struct{}) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.waiters[id], hint)
	if len(e.waiters[id]) == 0 {
		delete(e.waiters, id)
	}
}

// Notify makes the waiters of one signal look.
func (e *Endings) Notify(id string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	notify(e.waiters[id])
}

func (e *Endings) notifyAll() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, hints := range e.waiters {
		notify(hints)
	}
}

func notify(hints map[chan struct{}]bool) {
	for hint := range hints {
		select {
		case hint <- struct{}{}:
		default:
		}
	}
}

func (e *Endings) poll(ctx context.Context) {
	for pace.Sleep(ctx, pollEvery) && e.keepPolling() {
		if !e.feed.IsOpen() || e.feed.DB.Sharded() {
			e.notifyAll()
		}
	}
}

// keepPolling reports whether anyone waits. After false, the poller must stop.
func (e *Endings) keepPolling() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.polling = len(e.waiters) > 0
	return e.polling
}
