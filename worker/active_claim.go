package worker

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/signal-spindle/spindle/store"
)

// An activeClaim is a claim that this pool looks after, until its result is stored.
type activeClaim struct {
	pool *Pool
	id   string
	// Only the spin's goroutine may use claim.Signal, which it replaces as it acknowledges.
	claim  *store.Claim
	timing store.Timing

	// ctx ends when the handler must stop.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// draining is closed when the pool is told to stop.
	draining <-chan struct{}
	// leaveTarget lets the pool start another handler on the signal's target.
	leaveTarget func()
	// completing says that the handler has called Complete itself.
	completing atomic.Bool
	// completed says that such a call has succeeded.
	completed atomic.Bool
	// locked says that the handler's transaction holds the signal, under a timeout that stands in for heartbeats.
	locked atomic.Bool
	// A delay is the pool's own until it has called the handler, and while excused counts any write.
	called  atomic.Bool
	excused atomic.Int32
	// result is how the handler ended. Only the spin's goroutine may use it.
	result result

	steps steps
	// writing guards lastWrite, the result of the last of all the writes to the journal.
	writing   sync.Mutex
	writes    atomic.Int64
	lastWrite error
	// saving guards checkpoint, which is nil until this spin has saved one.
	saving     sync.Mutex
	checkpoint json.RawMessage

	mu sync.Mutex
	// giveUp cancels ctx at deadline, one heartbeat before a reclaim is possible.
	giveUp   *time.Timer
	deadline time.Time
	state    handlerState
	// cancelledAt is when a heartbeat first saw the handler run on with ctx ended.
	cancelledAt time.Time
	// keepIfStuck says that the claim is renewed even under a stuck handler, because other work must not start beside it.
	keepIfStuck bool
	// over says that the claim is known to be lost or completed.
	over bool
}

type handlerState int

const (
	handlerRunning  handlerState = iota
	handlerStuck                 // the handler, or a process of its command, does not stop
	handlerReturned              // the result is on its way to the database
)

func newActiveClaim(parent context.Context, p *Pool, c *store.Claim, timing store.Timing) *activeClaim {
	a := &activeClaim{
		pool: p, id: c.Signal.ID, claim: c, timing: timing,
		deadline: c.SentAt.Add(timing.GiveUpAfter()), keepIfStuck: c.Signal.Target != "",
	}
	a.ctx, a.cancel = context.WithCancelCause(parent)
	a.giveUp = time.AfterFunc(time.Until(a.deadline), func() { a.expired() })
	return a
}

// safeUntil notes that the claim cannot be reclaimed before t.
func (a *activeClaim) safeUntil(t time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	deadline := t.Add(-a.timing.Heartbeat)
	if deadline.After(a.deadline) && !a.over {
		a.deadline = deadline
		a.giveUp.Reset(time.Until(deadline))
	}
}

// expired reports whether the deadline has passed, and if so cancels the handler.
// It reads the clock itself: after a freeze, the timer may not have fired yet.
func (a *activeClaim) expired() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if time.Now().Before(a.deadline) {
		return false
	}
	a.cancel(ErrClaimLost)
	return true
}

// beforeAnyReclaim ends ctx halfway between the deadline and a possible reclaim. A handler that
// waited longer for a write would go on, when that returned, beside the signal's next spin.
func (a *activeClaim) beforeAnyReclaim(ctx context.Context) (_ context.Context, done func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.over && a.ctx.Err() == nil { // the handler has completed the signal, so none can follow it
		return ctx, func() {}
	}
	return context.WithDeadline(ctx, a.deadline.Add(a.timing.Heartbeat/2))
}

// lost reports whether the claim is over, and cannot have been ended by the handler's own completion.
func (a *activeClaim) lost() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.over && !a.completing.Load()
}

// close says that the claim needs no more heartbeats, and no deadline.
func (a *activeClaim) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.over = true
	a.giveUp.Stop()
}

// noteLoss cancels the handler if err says that the claim is lost, and returns err.
func (a *activeClaim) noteLoss(err error) error {
	if errors.Is(err, ErrClaimLost) {
		a.mu.Lock() // so that the handler, which this wakes, finds the claim over
		defer a.mu.Unlock()
		a.cancel(ErrClaimLost)
		a.over = true
		a.giveUp.Stop()
	}
	return err
}

// excuseWait keeps a handler from passing for stuck while it waits for a write that it asked for before its cancellation.
func (a *activeClaim) excuseWait() (over func()) {
	a.mu.Lock() // so that inspect cannot start its clock between the look and the count
	defer a.mu.Unlock()
	if a.ctx.Err() != nil {
		return func() {}
	}
	a.excused.Add(1)
	return func() { a.excused.Add(-1) }
}

// inspect says whether to renew the claim, and whether its handler has only now
// turned out to be stuck: cancelled a heartbeat ago, and still running.
func (a *activeClaim) inspect() (renew, newlyStuck bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.state == handlerRunning && a.ctx.Err() != nil && a.called.Load() && a.excused.Load() == 0 {
		if a.cancelledAt.IsZero() {
			a.cancelledAt = time.Now()
		} else if time.Since(a.cancelledAt) >= a.timing.Heartbeat {
			newlyStuck = a.becomeStuck()
		}
	}
	return (a.state != handlerStuck || a.keepIfStuck) && !a.over && !a.locked.Load(), newlyStuck
}

// becomeStuck reports whether the handler was not stuck before. The caller holds mu.
func (a *activeClaim) becomeStuck() bool {
	if a.state != handlerRunning {
		return false
	}
	a.state = handlerStuck
	moveSlot(a.pool.metrics.busy, a.pool.metrics.stuck)
	return true
}

// returned notes that the handler is done, and reports whether it had been stuck.
func (a *activeClaim) returned() (wasStuck bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	wasStuck, a.state = a.state == handlerStuck, handlerReturned
	return wasStuck
}

// activeClaims is the set of a pool's active claims.
type activeClaims struct {
	mu  sync.Mutex
	set map[*activeClaim]struct{}
}

func (as *activeClaims) add(a *activeClaim) {
	as.mu.Lock()
	defer as.mu.Unlock()
	if as.set == nil {
		as.set = map[*activeClaim]struct{}{}
	}
	as.set[a] = struct{}{}
}

func (as *activeClaims) remove(a *activeClaim) {
	as.mu.Lock()
	defer as.mu.Unlock()
	delete(as.set, a)
}

func (as *activeClaims) all() []*activeClaim {
	as.mu.Lock()
	defer as.mu.Unlock()
	return slices.Collect(maps.Keys(as.set))
}
