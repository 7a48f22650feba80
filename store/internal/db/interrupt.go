package db

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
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
	id := session.ID()

	running, stop := context.WithCancelCause(context.WithValue(ctx, heldUpKey{}, new(atomic.Bool)))
	defer stop(nil)
	killed := make(chan killResult, 1)
	watch := time.AfterFunc(load.patience()+time.Duration(d.extraPatience.Load()), func() { killed <- d.interruptIfHealthy(running, id, stop) })
	err = do(withSession(running, session, watched))
	stop(nil)
	kill := notKilled
	if !watch.Stop() {
		kill = <-killed
	}
	if kill != killUnanswered { // or the kill could still land, on whoever is given the session next
		session.EndSession(ctx)
	}
	switch {
	case kill == killTaken && hasCode(err, codeInterrupted):
		return ErrInterrupted
	case kill != notKilled && hasCode(err, codeInterrupted), errors.Is(err, context.Canceled) && errors.Is(context.Cause(running), ErrHeldUp):
		return ErrHeldUp
	}
	return err
}

// SetExtraPatience makes [DB.UnlessHeldUp] wait longer. On a busy machine a write can be slow enough
// to pass for held up. That only costs more commands, but a test may be counting those.
func (d *DB) SetExtraPatience(extra time.Duration) { d.extraPatience.Store(int64(extra)) }

// heldUpKey leads to a flag that tells a transaction to stop repeating itself. It has its own session, which no kill reaches.
type heldUpKey struct{}

func heldUpFlag(ctx context.Context) *atomic.Bool {
	flag, _ := ctx.Value(heldUpKey{}).(*atomic.Bool)
	return flag
}

// A killResult is what became of the last order to stop a session's command.
type killResult int

const (
	notKilled killResult = iota // none was sent, or the server forbids it
	killTaken
	killUnanswered
)

// interruptIfHealthy stops a session's command, unless the whole database is slow or running
// ends first. If the server does not take the order, it abandons the command.
func (d *DB) interruptIfHealthy(running context.Context, session bson.Raw, abandon context.CancelCauseFunc) killResult {
	usual, ok := d.timeTrivialWrite(running)
	if !ok || !pace.Sleep(running, 3*usual) {
		return notKilled
	}
	heldUpFlag(running).Store(true)
	d.SuspectAbandonedTransactions()
	allowed := time.Second + 3*usual
	for { // a kill does nothing to a command that is still on its way
		ctx, cancel := context.WithTimeout(d.lifetime, allowed)
		err := d.killSessions(ctx, session)
		cancel()
		if err != nil {
			abandon(ErrHeldUp)
			if forbidden(err) {
				return notKilled
			}
			return killUnanswered
		}
		if !pace.Sleep(running, allowed) {
			return killTaken
		}
	}
}

// A trial is a trivial write under way.
type trial struct {
	began, overdue time.Time
	// ended is closed once took and err are set.
	ended chan struct{}
	took  time.Duration
	err   error
}

// trialOverdue is how much longer than twice the last one a trial may take, before it is taken to be
// held up itself. Its own shard may be down. Or it may be waiting to be admitted, since the server
// lets only a few writes run at once, and one that waits for a lock keeps its place among them.
const trialOverdue = 2 * time.Second

// timeTrivialWrite returns how long a majority write takes now, or false in an outage.
func (d *DB) timeTrivialWrite(ctx context.Context) (took time.Duration, ok bool) {
	t := d.joinTrial()
	select {
	case <-t.ended:
		return t.took, t.err == nil
	case <-ctx.Done():
		return 0, false
	case <-time.After(time.Until(t.overdue)):
	}
	began := time.Now()
	server, err := d.hello(ctx) // which needs no admission
	return time.Since(began), err == nil && server.Writable
}

// joinTrial returns the trial that is under way, or begins one.
func (d *DB) joinTrial() *trial {
	d.trialMu.Lock()
	defer d.trialMu.Unlock()
	if d.trial != nil {
		return d.trial
	}
	t := &trial{began: time.Now(), overdue: time.Now().Add(trialOverdue + 2*d.lastTrialTook), ended: make(chan struct{})}
	d.trial = t
	d.GoBackground(func(ctx context.Context) {
		t.err = d.Ping(ctx)
		t.took = time.Since(t.began)
		d.trialMu.Lock()
		defer d.trialMu.Unlock()
		d.trial = nil
		if t.err == nil {
			d.lastTrialTook = t.took
		}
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
