package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/store"
)

// A result is how a handler ended, or why it never began.
type result struct {
	err error
	// interrupted is why the handler's context had ended by then, if it had.
	interrupted error
	// unstarted says that no work began.
	unstarted bool
}

// spin sees one claim through, and then frees its slot.
func (p *Pool) spin(spinning context.Context, a *activeClaim) {
	c := a.claim
	p.active.add(a)
	moveSlot(p.metrics.free, p.metrics.busy)
	waited := min(c.Signal.ClaimedAt.Sub(c.Signal.RunAt), c.Signal.ClaimedAt.Sub(c.Signal.CreatedAt)) // a runAt may be in the past
	p.metrics.waitTime.Observe(max(waited, 0).Seconds())

	a.leaveTarget = p.targets.enter(a.ctx, &c.Signal)

	r := &a.result
	defer func() { // deferred, because a handler may end the goroutine
		a.leaveTarget()
		if a.returned() {
			moveSlot(p.metrics.stuck, p.metrics.busy)
		}
		share := p.shares[c.Signal.Queue]
		p.slots.promise()
		share.promise()
		p.storeResult(spinning, a, *r)
		a.cancel(nil)
		a.close()
		p.active.remove(a)
		moveSlot(p.metrics.busy, p.metrics.free)
		p.kinds.leave(c.Signal.Kind)
		share.keepPromise()
		p.slots.keepPromise()
	}()

	if err := p.begin(a); err != nil {
		*r = result{err: err, interrupted: err, unstarted: true}
		return
	}
	p.handle(a, r)
}

// begin returns nil once the claim is acknowledged, if there is still time to spin.
func (p *Pool) begin(a *activeClaim) error {
	if !a.claim.Signal.Acknowledged {
		if err := p.acknowledge(a); err != nil {
			return err
		}
	}
	if a.claim.Signal.CancelRequested {
		a.cancel(ErrCancelRequested)
	}
	a.expired()
	return context.Cause(a.ctx)
}

// acknowledge tries until that is done, or the spin must stop. It is apart from begin
// because its copies of a signal would make every spin's goroutine grow its stack.
func (p *Pool) acknowledge(a *activeClaim) error {
	for failures := 1; !a.claim.Signal.Acknowledged && a.ctx.Err() == nil; failures++ {
		// The write is never cancelled in flight, which would leave it unknown whether the spin began.
		sentAt := time.Now()
		signal, err := p.keeper.Acknowledge(context.WithoutCancel(a.ctx), a.claim, p.cfg.Timing.AckTimeout)
		if errors.Is(err, store.ErrCancelled) {
			a.close()
			return store.ErrCancelled
		}
		if errors.Is(a.noteLoss(err), ErrClaimLost) {
			break
		}
		p.writes.Report(err)
		if err != nil {
			pace.Sleep(a.ctx, p.cfg.retryWait(failures))
			continue
		}
		a.claim.Signal = signal
		a.safeUntil(sentAt.Add(p.cfg.Timing.ReclaimAfter))
	}
	return nil
}

// acknowledgeIfForgotten takes the result of a spin's write. If that says that the database has lost the
// acknowledgement in a crash, it makes another, or no retry could succeed. It returns the error that then stands.
func (a *activeClaim) acknowledgeIfForgotten(ctx context.Context, err error) error {
	if !errors.Is(err, store.ErrNotAcknowledged) {
		return err
	}
	_, ackErr := a.pool.keeper.Acknowledge(ctx, a.claim, a.timing.AckTimeout)
	return cmp.Or(ackErr, err)
}

// handle calls the handler, and fills in r however that ends.
func (p *Pool) handle(a *activeClaim, r *result) {
	began, limit := time.Now(), p.runLimit(&a.claim.Signal)
	ctx := withRunLimit{a.ctx, began.Add(limit)}
	defer time.AfterFunc(limit, func() { a.cancel(ErrRunLimit) }).Stop()
	defer func() {
		if panicked := recover(); panicked != nil {
			r.err = Uncertain(fmt.Errorf("panic: %v\n\n%s", panicked, debug.Stack()))
		}
		// A library that goes by the deadline may give up a little before the timer does.
		if left := time.Until(ctx.deadline); left <= 0 || left < min(limit/10, time.Second) && isTimeout(r.err) {
			a.cancel(ErrRunLimit)
		}
		r.interrupted = context.Cause(a.ctx)
		a.noteDoubt(r)
		p.noteFailureToStart(a, r)
		p.metrics.spinTime.Observe(time.Since(began).Seconds())
	}()
	a.called.Store(true)
	r.err = errGoexit // remains only if Handle neither returns nor panics
	r.err = p.handler.Handle(ctx, &Spin{Signal: a.claim.Signal, active: a})
}

func (p *Pool) runLimit(signal *store.Signal) time.Duration {
	return cmp.Or(max(time.Duration(signal.MaxRun), 0), p.cfg.Kinds[signal.Kind].MaxRun, p.cfg.MaxRun)
}

// noteDoubt makes an error [Uncertain] if it says less than the pool knows. An errgroup, for
// example, returns one step's snooze, and hides that it has cut another step short.
func (a *activeClaim) noteDoubt(r *result) {
	_, snoozed := SnoozeDelay(r.err)
	switch {
	case r.err == nil:
	case snoozed && errors.Is(r.interrupted, ErrRunLimit), // or it could pass its limit for ever, at no cost
		a.claim.Signal.AtMostOnce && (a.steps.leaveDoubt() || snoozed && wasCutShort(r.err)):
		r.err = Uncertain(r.err)
	}
}

// withRunLimit shows the deadline at which the pool cancels a context.
type withRunLimit struct {
	context.Context
	deadline time.Time
}

func (c withRunLimit) Deadline() (time.Time, bool) { return c.deadline, true }

var errGoexit = Uncertain(errors.New("the handler called runtime.Goexit"))
