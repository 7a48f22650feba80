package dispatch

import (
	"context"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/pace"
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

// WaitForWork returns true when queue may have work for the caller, and false when ctx ends.
// Meanwhile it sees to it that the process's shared poll runs at least as often as poll.
func (d *Dispatcher) WaitForWork(ctx context.Context, queue string, poll time.Duration) bool {
	q := d.acquire(queue)
	defer d.release(q)
	d.arrivals.Join()
	defer d.arrivals.Leave()
	if !q.turn.take(ctx, func() time.Duration { return d.pollIfDue(poll) }) {
		return false
	}
	if rest := q.rest(poll); rest > 0 {
		pace.Sleep(ctx, rest)
	}
	for ctx.Err() == nil {
		select {
		case <-q.wakeup:
			q.turn.passAtNextPick(poll)
			return true
		case <-time.After(d.pollIfDue(poll)):
		case <-ctx.Done():
		}
	}
	q.turn.pass()
	return false
}

// A turn is the right to a queue's next wake-up. Idle claimers get it in the order that they came.
//
// One that is woken keeps it until a pick begins. That pick sees all that was announced
// before it, and announces what it leaves. So a burst of hints wakes claimers one by one,
// and only for as long as they find work.
type turn struct {
	// taken is full while a claimer has the turn.
	taken chan struct{}
	// lapse passes the turn on if its claimer never comes to pick.
	lapse atomic.Pointer[time.Timer]
}

// take calls meanwhile as it waits, and again after the time that it returns. Whoever has the turn may poll less often.
func (t *turn) take(ctx context.Context, meanwhile func() time.Duration) bool {
	select {
	case t.taken <- struct{}{}:
		return true
	default:
	}
	// The claimer stays in one select, which keeps its place in the line.
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		for pace.Sleep(waiting, meanwhile()) {
			continue
		}
	}()
	select {
	case t.taken <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (t *turn) isTaken() bool { return len(t.taken) > 0 }

func (t *turn) pass() { <-t.taken }

func (t *turn) passAtNextPick(atLatest time.Duration) {
	t.lapse.Store(time.AfterFunc(atLatest, t.pass))
}

func (t *turn) pickBegins() {
	if lapse := t.lapse.Swap(nil); lapse != nil && lapse.Stop() {
		t.pass()
	}
}

// newArrivals returns the feed that notifies a queue of each insert and requeue.
func (d *Dispatcher) newArrivals() *feed.Feed {
	return &feed.Feed{
		DB: d.db, Log: d.log, Doing: "watch for new signals (polling meanwhile)", Linger: 250 * time.Millisecond,
		Pipeline: []bson.M{
			{"$match": bson.M{"$or": []bson.M{
				{"operationType": "insert"},
				{"updateDescription.updatedFields.phase": schema.Pending},
				{"updateDescription.updatedFields.parked": false},
			}}},
			{"$project": bson.M{"queue": "$fullDocument.queue"}},
		},
		Document: options.UpdateLookup,
		Opened:   func() { d.db.GoBackground(d.catchUp) },
		Event:    func(event bson.Raw) { d.Notify(db.StringAt(event, "queue")) },
	}
}

// catchUp finds the work that came while no stream was open. It asks about every
// queue, since a claimer may be between a pick that found nothing and its wait.
func (d *Dispatcher) catchUp(ctx context.Context) {
	d.notifyDue(ctx, d.queuesThat(func(*queueState) bool { return true }))
}
