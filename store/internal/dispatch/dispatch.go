// Package dispatch chooses which signals a process tries to claim, and wakes its
// idle claimers when there may be work.
//
// Everything here is for speed. A wrong choice costs a lost race and nothing more,
// because the claim's own write checks every condition again.
package dispatch

import (
	"context"
	"maps"
	"sync"

	"github.com/rs/zerolog"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/store/internal/batch"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/feed"
)

// Rules are the store's answers to what a dispatcher cannot decide.
type Rules struct {
	// Paused reports whether claims on a queue are forbidden. Its error ends the pick, and is returned by Offer.
	Paused func(ctx context.Context, queue string) (bool, error)
	// Decode turns documents into candidates, in order. It takes those that must not
	// be claimed out of their queue, and leaves them out.
	Decode func(ctx context.Context, raws []bson.Raw) ([]Candidate, error)
}

// A Dispatcher serves all the queues of one process. It is safe for concurrent use.
type Dispatcher struct {
	db       *db.DB
	rules    Rules
	log      zerolog.Logger
	arrivals *feed.Feed
	poll     sharedPoll
	// questions batches the calls of MayHaveWork.
	questions batch.Group[string, bool]

	mu     sync.Mutex
	queues map[string]*queueState
	// inUse is how many queues were left when the unused were last forgotten.
	inUse int
}

// New starts nothing.
func New(database *db.DB, rules Rules, log zerolog.Logger) *Dispatcher {
	d := &Dispatcher{db: database, rules: rules, log: log, queues: map[string]*queueState{}}
	d.arrivals = d.newArrivals()
	d.questions = batch.Group[string, bool]{Run: batch.AtOnce(d.answer), Size: maxNames, Parallel: 1}
	return d
}

// maxIdleQueues bounds the map, since a gateway's clients can invent queues.
const maxIdleQueues = 1024

// acquire returns a queue's state, which is kept until release.
func (d *Dispatcher) acquire(queue string) *queueState {
	d.mu.Lock()
	defer d.mu.Unlock()
	q := d.queues[queue]
	if q == nil {
		if len(d.queues) >= d.inUse+maxIdleQueues {
			maps.DeleteFunc(d.queues, func(_ string, q *queueState) bool { return q.users == 0 })
			d.inUse = len(d.queues)
		}
		q = newQueueState(queue)
		d.queues[queue] = q
	}
	q.users++
	return q
}

func (d *Dispatcher) release(q *queueState) {
	d.mu.Lock()
	defer d.mu.Unlock()
	q.users--
}

// Notify wakes a claimer of queue, which may have new work.
func (d *Dispatcher) Notify(queue string) { d.ifKnown(queue, (*queueState).notify) }

// Requeued is Notify for a signal that has kept its old place in the claim order.
// The next pick then reads from the top of the queue.
func (d *Dispatcher) Requeued(queue string) { d.ifKnown(queue, (*queueState).putBack) }

func (d *Dispatcher) ifKnown(queue string, do func(*queueState)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if q := d.queues[queue]; q != nil {
		do(q)
	}
}

func (d *Dispatcher) queuesThat(match func(*queueState) bool) (names []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for name, q := range d.queues {
		if match(q) {
			names = append(names, name)
		}
	}
	return names
}
