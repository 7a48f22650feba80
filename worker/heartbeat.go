package worker

import (
	"context"
	"slices"
	"time"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store"
)

// keepHeartbeating renews the pool's claims every heartbeat.
func (p *Pool) keepHeartbeating(ctx context.Context) {
	trouble := pace.Trouble{Log: p.log, Doing: "heartbeat"}
	for next := time.Now().Add(p.cfg.Timing.Heartbeat); pace.Sleep(ctx, time.Until(next)); {
		next = time.Now().Add(p.cfg.Timing.Heartbeat)
		p.heartbeat(ctx, next, &trouble)
	}
}

// heartbeat renews every claim, and tries those that failed again until the next heartbeat is due.
func (p *Pool) heartbeat(ctx context.Context, next time.Time, trouble *pace.Trouble) {
	retrying, cancel := context.WithDeadline(ctx, next)
	defer cancel()
	// The first try may take longer than a short heartbeat. A later one would only put off the others' renewal.
	try := ctx
	for failures, due := 1, p.active.all(); ; failures++ {
		unconfirmed, err := p.renew(try, p.renewable(due))
		if ctx.Err() != nil {
			return
		}
		trouble.Report(err)
		if err == nil || !pace.Sleep(retrying, p.cfg.retryWait(failures)) {
			return
		}
		try, due = retrying, unconfirmed
	}
}

func (p *Pool) renewable(active []*activeClaim) []*activeClaim {
	return slices.DeleteFunc(active, func(a *activeClaim) bool {
		renew, newlyStuck := a.inspect()
		if newlyStuck {
			p.log.Error().Str("signal", a.id).AnErr("cancelled", context.Cause(a.ctx)).Bool("renewed", renew).
				Msg("a handler ignores its cancellation: it keeps its slot, and its claim only if that has a target")
		}
		return !renew
	})
}

// renew returns the claims of which it learned nothing.
func (p *Pool) renew(ctx context.Context, active []*activeClaim) (unconfirmed []*activeClaim, err error) {
	if len(active) == 0 {
		return nil, nil
	}
	// The deadline leaves time to try again, yet is long enough that load alone does not fail it.
	ctx, cancel := context.WithTimeout(ctx, max(p.cfg.Timing.Heartbeat/2, time.Second))
	defer cancel()
	sentAt := time.Now()
	standings, err := p.store.Heartbeat(ctx, seq.Map(active, func(a *activeClaim) *store.Claim { return a.claim })...)
	if err != nil {
		p.metrics.heartbeatsFailed.Inc()
	} else {
		p.metrics.heartbeatsOK.Inc()
	}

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
		case store.ClaimUnconfirmed:
			unconfirmed = append(unconfirmed, a)
		}
	}
	return unconfirmed, err
}
