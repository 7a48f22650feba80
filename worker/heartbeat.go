package worker

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/store"
)

// keepHeartbeating renews the pool's claims every heartbeat, and sooner after a failure.
func (p *Pool) keepHeartbeating(ctx context.Context) {
	trouble := pace.Trouble{Log: p.log, Doing: "heartbeat"}
	for wait, failures := p.cfg.Timing.Heartbeat, 0; pace.Sleep(ctx, wait); {
		began := time.Now()
		err := p.heartbeat(ctx)
		if ctx.Err() != nil {
			return
		}
		trouble.Report(err)
		if err != nil {
			failures++
			wait = p.cfg.retryWait(failures)
		} else {
			failures, wait = 0, p.cfg.Timing.Heartbeat-time.Since(began)
		}
	}
}

func (p *Pool) heartbeat(ctx context.Context) error {
	var plain, completing []*activeClaim
	for _, a := range p.active.all() {
		renew, newlyStuck := a.inspect()
		if newlyStuck {
			p.log.Error().Str("signal", a.id).AnErr("cancelled", context.Cause(a.ctx)).Bool("renewed", renew).
				Msg("a handler ignores its cancellation: it keeps its slot, and its claim only if that has a target")
		}
		switch {
		case renew && a.completing.Load():
			completing = append(completing, a)
		case renew:
			plain = append(plain, a)
		}
	}
	// A handler's open transaction locks its signal. That must not hold up the
	// heartbeats of the others.
	var group errgroup.Group
	group.Go(func() error { return p.renew(ctx, plain) })
	group.Go(func() error { return p.renew(ctx, completing) })
	return group.Wait()
}

func (p *Pool) renew(ctx context.Context, active []*activeClaim) error {
	if len(active) == 0 {
		return nil
	}
	claims := make([]*store.Claim, len(active))
	for i, a := range active {
		claims[i] = a.claim
	}
	// The deadline leaves time to try again, yet is long enough that load alone does not fail it.
	ctx, cancel := context.WithTimeout(ctx, max(p.cfg.Timing.Heartbeat/2, time.Second))
	defer cancel()
	sentAt := time.Now()
	standings, err := p.store.Heartbeat(ctx, claims...)
	if err != nil {
		p.metrics.heartbeatsFailed.Inc()
		return err
	}
	p.metrics.heartbeatsOK.Inc()

	for i, a := range active {
		switch standings[i] {
		case store.ClaimCancelRequested:
			a.cancel(ErrCancelRequested)
			fallthrough
		case store.ClaimHeld:
			a.safeUntil(sentAt.Add(p.cfg.Timing.ReclaimAfter))
		case store.ClaimCompleted:
			a.close()
		case store.ClaimLost:
			_ = a.noteLoss(ErrClaimLost)
		}
	}
	return nil
}
