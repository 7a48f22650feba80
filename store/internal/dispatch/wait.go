package dispatch

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
)

// Wait returns when queue may have work, after poll at the latest, or when ctx ends.
func (d *Dispatcher) Wait(ctx context.Context, queue string, poll time.Duration) {
	q := d.acquire(queue)
	defer d.release(q)
	if !d.db.Standalone() {
		if first := d.beginWaiting(); first {
			d.db.GoBackground(d.listen)
		}
		defer d.endWaiting()
	}
	timer := time.NewTimer(poll)
	defer timer.Stop()
	select {
	case <-q.wakeup:
	case <-timer.C:
	case <-ctx.Done():
	}
}

const (
	// listenLinger is how long the stream outlasts the last waiter. A stream makes
	// the server read its whole oplog, which a busy process should not ask of it.
	listenLinger = 250 * time.Millisecond
	// longPoll is how long the server holds a request for events.
	longPoll = 20 * time.Second
)

// beginWaiting reports whether the caller must start the listener.
func (d *Dispatcher) beginWaiting() (first bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.waiters++
	first, d.listening = !d.listening, true
	return first
}

func (d *Dispatcher) endWaiting() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.waiters--
	d.lastWaited = time.Now()
}

// keepListening reports whether anyone has waited lately. After false, the listener must stop.
func (d *Dispatcher) keepListening() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.listening = d.waiters > 0 || time.Since(d.lastWaited) < listenLinger
	return d.listening
}

// listen keeps the process's one change stream open while anyone waits.
func (d *Dispatcher) listen(ctx context.Context) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	d.db.GoBackground(func(context.Context) {
		trouble := pace.Trouble{Log: d.log, Doing: "watch for new signals (polling meanwhile)"}
		for failures := 1; ; failures++ {
			err := d.watch(ctx, func() {
				failures = 1
				trouble.Report(nil)
			})
			if ctx.Err() != nil {
				return
			}
			trouble.Report(err)
			pace.Sleep(ctx, pace.Backoff(failures, 200*time.Millisecond, 10*time.Second))
		}
	})
	for wanted := true; wanted; {
		wanted = pace.Sleep(ctx, listenLinger) && d.keepListening()
	}
}

// watch notifies a queue of each insert and requeue, until it fails. It never
// resumes a stream: once open it notifies every queue, which covers whatever it missed.
func (d *Dispatcher) watch(ctx context.Context, opened func()) error {
	// The server refuses a change stream at the store's usual read concern.
	signals := d.db.Signals.Clone(options.Collection().SetReadConcern(readconcern.Majority()))
	opening, done := d.db.WithDeadline(ctx)
	stream, err := signals.Watch(opening, []bson.M{
		{"$match": bson.M{"$or": []bson.M{
			{"operationType": "insert"},
			{"updateDescription.updatedFields.phase": schema.Pending},
			{"updateDescription.updatedFields.parked": false},
		}}},
		{"$project": bson.M{"queue": "$fullDocument.queue"}},
	}, options.ChangeStream().SetFullDocument(options.UpdateLookup).SetMaxAwaitTime(longPoll))
	done()
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = stream.Close(ctx)
	}()
	opened()
	d.notifyAll()

	for stream.Err() == nil && stream.ID() != 0 {
		next, cancel := context.WithTimeout(ctx, longPoll+d.db.OpTimeout())
		if stream.TryNext(next) {
			d.Notify(db.StringAt(stream.Current, "queue"))
		}
		cancel()
	}
	return stream.Err()
}
