// Package feed follows changes to the signals, for as long as someone in the process waits for one.
//
// A feed gives only hints. It never resumes a stream: it says when it has opened one, and its
// user then looks for whatever it may have missed.
package feed

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
)

// A Feed is one change stream. It is safe for concurrent use, and does nothing on a standalone server.
type Feed struct {
	DB  *db.DB
	Log zerolog.Logger
	// Doing completes "cannot …" in the log.
	Doing string
	// Pipeline selects and trims the events.
	Pipeline []bson.M
	// Document says whether an update's event has its signal.
	Document options.FullDocument
	// Linger is how long the stream outlasts the last waiter. A stream makes the
	// server read its whole oplog, which a process that is not waiting should not ask of it.
	Linger time.Duration
	// Opened and Event must not block.
	Opened func()
	Event  func(bson.Raw)

	streams atomic.Int32

	mu      sync.Mutex
	waiters int
	// lastWaited is when the last waiter left.
	lastWaited time.Time
	// listening is set while the stream is kept open.
	listening bool
}

// longPoll is how long the server holds a request for events.
const longPoll = 20 * time.Second

// Join keeps the stream open until [Feed.Leave].
func (f *Feed) Join() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.waiters++
	if !f.listening && !f.DB.Standalone() {
		f.listening = true
		f.DB.GoBackground(f.listen)
	}
}

// Leave undoes one [Feed.Join].
func (f *Feed) Leave() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.waiters--
	f.lastWaited = time.Now()
}

// IsOpen reports whether events are coming.
func (f *Feed) IsOpen() bool { return f.streams.Load() > 0 }

// keepListening reports whether anyone has waited lately. After false, the listener must stop.
func (f *Feed) keepListening() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.listening = f.waiters > 0 || time.Since(f.lastWaited) < f.Linger
	return f.listening
}

func (f *Feed) listen(ctx context.Context) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	f.DB.GoBackground(func(context.Context) {
		trouble := pace.Trouble{Log: f.Log, Doing: f.Doing}
		for failures := 1; ; failures++ {
			err := f.watch(ctx, func() {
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
		wanted = pace.Sleep(ctx, f.Linger) && f.keepListening()
	}
}

// watch passes events on until it fails.
func (f *Feed) watch(ctx context.Context, opened func()) error {
	// The server refuses a change stream at the store's usual read concern.
	opening, done := f.DB.WithDeadline(ctx)
	stream, err := f.DB.Confirmed(schema.Signals).Watch(opening, f.Pipeline, options.ChangeStream().SetFullDocument(f.Document).SetMaxAwaitTime(longPoll))
	done()
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = stream.Close(ctx)
	}()
	f.streams.Add(1)
	defer f.streams.Add(-1)
	opened()
	f.Opened()

	for stream.Err() == nil && stream.ID() != 0 {
		next, cancel := context.WithTimeout(ctx, longPoll+f.DB.OpTimeout())
		if stream.TryNext(next) {
			f.Event(stream.Current)
		}
		cancel()
	}
	return stream.Err()
}
