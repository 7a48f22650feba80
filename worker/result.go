package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rs/zerolog"

	"github.com/signal-spindle/spindle/store"
)

// storeResult stores a result, trying until it is stored or the claim is known to be
// lost. Heartbeats go on meanwhile. It gives up only when the drain is over and the
// claim's deadline has passed.
func (p *Pool) storeResult(spinning context.Context, a *activeClaim, r result) {
	ctx := context.WithoutCancel(spinning)
	for failures := 1; ; failures++ {
		phase, err := p.writeResult(ctx, a, r)
		err = a.acknowledgeIfForgotten(ctx, err)
		if errors.Is(err, store.ErrStepInDoubt) { // the handler returned nil all the same
			r.err = Uncertain(err)
			continue
		}
		if errors.Is(err, ErrClaimLost) && r.err != nil && a.completing.Load() {
			// Perhaps lost to the handler's own completion. If so, this repeats it.
			phase, err = store.Completed, p.keeper.Complete(ctx, a.claim)
		}
		if lost := errors.Is(err, ErrClaimLost); err == nil || lost {
			p.writes.Report(nil)
			p.reportResult(a, r, phase, lost)
			return
		}
		p.writes.Report(err)
		if spinning.Err() != nil && a.expired() {
			p.unstored.Add(1)
			return
		}
		time.Sleep(p.cfg.retryWait(failures))
	}
}

// released reports whether the spin was stopped for no fault of its own. A
// success, a snooze or a permanent failure is believed even then.
func (r result) released() bool {
	return r.unstarted || r.err != nil && r.interrupted != nil && !errors.Is(r.interrupted, ErrRunLimit) && !IsPermanent(r.err)
}

// cancelledUnbegun reports whether the store ended the claim when it was to be acknowledged.
func (r result) cancelledUnbegun() bool { return errors.Is(r.interrupted, store.ErrCancelled) }

// releaseReason is what a release leaves in the signal's history.
func (r result) releaseReason() string {
	switch {
	case r.interrupted == nil:
		return fmt.Sprint(r.err)
	case errors.Is(r.interrupted, ErrClaimLost):
		return "the worker could not confirm a heartbeat in time"
	}
	return r.interrupted.Error()
}

func (p *Pool) writeResult(ctx context.Context, a *activeClaim, r result) (store.Phase, error) {
	if err := a.steps.settle(ctx); err != nil {
		return "", err
	}
	throttle, throttled := ThrottleDelay(r.err)
	switch delay, snoozed := SnoozeDelay(r.err); {
	case r.err == nil:
		return store.Completed, p.keeper.Complete(ctx, a.claim)
	case r.cancelledUnbegun():
		return store.Cancelled, nil
	case r.unstarted:
		return p.keeper.ReleaseUnstarted(ctx, a.claim, r.releaseReason())
	case throttled:
		return p.keeper.Throttle(ctx, a.claim, throttle)
	case snoozed:
		return p.keeper.Snooze(ctx, a.claim, delay)
	case r.released():
		return p.keeper.Release(ctx, a.claim, r.releaseReason())
	}
	failure := failureOf(r.err)
	if errors.Is(r.interrupted, ErrRunLimit) {
		failure.Unknown = true
		failure.Error = fmt.Sprintf("%v of %v: %s", ErrRunLimit, p.runLimit(&a.claim.Signal), failure.Error)
	}
	return p.keeper.Fail(ctx, a.claim, failure)
}

// reportResult counts and logs how a claim ended.
func (p *Pool) reportResult(a *activeClaim, r result, phase store.Phase, lost bool) {
	outcome, level, remark := spinFailed, zerolog.WarnLevel, ""
	switch _, snoozed := SnoozeDelay(r.err); {
	case lost:
		outcome = spinLost
	case phase == store.Completed && r.err != nil:
		outcome, remark = spinCompleted, ", but its handler then returned an error, which changes nothing"
	case phase == store.Completed:
		outcome, level = spinCompleted, zerolog.DebugLevel
	case phase == store.Cancelled:
		outcome, level = spinCancelled, zerolog.InfoLevel
	case phase == store.Pending && snoozed:
		outcome, level = spinSnoozed, zerolog.DebugLevel
	case phase == store.Pending && r.released():
		outcome, level = spinReleased, zerolog.InfoLevel
	case phase == store.Pending:
		outcome = spinRetried
	}
	signal := &a.claim.Signal
	p.metrics.spins(signal.Queue, outcome).Inc()
	if lost || errors.Is(r.interrupted, ErrClaimLost) && !r.cancelledUnbegun() {
		p.metrics.claimsLost.Inc()
	}
	if line := p.log.WithLevel(level); line.Enabled() {
		if r.err != nil {
			line.Str("error", fmt.Sprint(r.err))
		}
		if signal.Kind != "" {
			line.Str("kind", signal.Kind)
		}
		if !lost {
			line.Str("phase", string(phase))
		}
		line.Str("signal", signal.ID).Str("queue", signal.Queue).Int("attempt", signal.Attempt).Int64("fence", signal.Fence).
			Msg("spin " + outcome + remark)
	}
}
