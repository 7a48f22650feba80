package db

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/internal/schema"
)

// A write waits without a word behind any open transaction that holds one of its documents,
// and behind a shard that is down. All else in that write waits too. So a write that serves
// several callers is watched, and is stopped if it is slow while the database is not.

var (
	// ErrHeldUp means that a write was given up. Any part of it may be stored, now or later.
	ErrHeldUp = errors.New("the write is held up, by an open transaction or by a shard that is down")
	// ErrInterrupted is an [ErrHeldUp] whose write the server has stopped. No more of it will be
	// stored, but what is stored may not have reached a majority.
	ErrInterrupted = fmt.Errorf("%w", ErrHeldUp)
)

// UnlessHeldUp runs do, whose commands must go one at a time and on its own context. It returns
// [ErrHeldUp] if one of them lasts far longer than load and a trivial write can explain.
// In an outage, or on a slow link, do takes its usual course.
func (d *DB) UnlessHeldUp(ctx context.Context, load Load, do func(context.Context) error) error {
	if d.topology == standalone || Joined(ctx) {
		return do(ctx)
	}
	session, err := d.Client().StartSession(options.Session().SetCausalConsistency(false))
	if err != nil {
		return err
	}
	defer session.EndSession(ctx)
	id := session.ID()

	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	killed := make(chan bool, 1)
	watch := time.AfterFunc(load.patience(), func() { killed <- d.interruptIfHealthy(running, id, stop) })
	err = do(withSession(running, session, watched))
	stop(nil)
	if watch.Stop() {
		return err
	}
	wasKilled := <-killed // the session must not be used again while a kill is on its way
	switch {
	case wasKilled && hasCode(err, codeInterrupted):
		return ErrInterrupted
	case hasCode(err, codeInterrupted), errors.Is(err, context.Canceled) && errors.Is(context.Cause(running), ErrHeldUp):
		return ErrHeldUp
	}
	return err
}

// interruptIfHealthy stops a session's command, unless the whole database is slow or running ends
// first. It reports whether the server took the order. If that has no effect, it abandons the command.
func (d *DB) interruptIfHealthy(running context.Context, session bson.Raw, abandon context.CancelCauseFunc) (killed bool) {
	usual, ok := d.timeTrivialWrite(running)
	if !ok || !pace.Sleep(running, 3*usual) {
		return false
	}
	d.SuspectAbandonedTransactions()
	allowed := time.Second + 3*usual
	ctx, cancel := context.WithTimeout(d.lifetime, allowed)
	defer cancel()
	killed = d.killSessions(ctx, session) == nil
	if killed {
		pace.Sleep(running, allowed)
	}
	abandon(ErrHeldUp)
	return killed
}

// A trial is a trivial write under way.
type trial struct {
	began time.Time
	// ended is closed once took and err are set.
	ended chan struct{}
	took  time.Duration
	err   error
}

// shardIsDown is how long a trial may go unanswered through a mongos, before that says no more than
// that its own shard is down. The others may be well.
const shardIsDown = 3 * time.Second

// timeTrivialWrite returns how long a majority write takes now, or false in an outage.
func (d *DB) timeTrivialWrite(ctx context.Context) (took time.Duration, ok bool) {
	t := d.joinTrial()
	var unanswered <-chan time.Time
	if d.topology == sharded {
		unanswered = time.After(shardIsDown - time.Since(t.began))
	}
	select {
	case <-t.ended:
		return t.took, t.err == nil
	case <-unanswered:
		return 0, true
	case <-ctx.Done():
		return 0, false
	}
}

// joinTrial returns the trial that is under way, or begins one.
func (d *DB) joinTrial() *trial {
	d.trialMu.Lock()
	defer d.trialMu.Unlock()
	if d.trial != nil {
		return d.trial
	}
	t := &trial{began: time.Now(), ended: make(chan struct{})}
	d.trial = t
	d.GoBackground(func(ctx context.Context) {
		t.err = d.Ping(ctx)
		t.took = time.Since(t.began)
		d.trialMu.Lock()
		defer d.trialMu.Unlock()
		d.trial = nil
		close(t.ended)
	})
	return t
}

// Ping makes a majority write that no transaction can be in the way of.
func (d *DB) Ping(ctx context.Context) error {
	ctx, done := d.WithDeadline(ctx)
	defer done()
	_, err := d.Collection(schema.Meta).UpdateByID(ctx, schema.MetaSchema, bson.M{"$inc": bson.M{"pings": int64(1)}})
	return err
}

func hasCode(err error, code int) bool {
	refusal, ok := errors.AsType[mongo.ServerError](err)
	return ok && refusal.HasErrorCode(code)
}
