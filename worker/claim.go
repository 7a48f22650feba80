package worker

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/store"
)

// claimsInFlight is how many claims a queue's claimer overlaps during a backlog,
// so that the database has one to work on while another travels.
const claimsInFlight = 2

// keepClaiming is the queue's one claimer. It takes slots before it claims, and
// passes each claim to start with one of them.
func (p *Pool) keepClaiming(ctx context.Context, queue string, start func(*store.Claim)) {
	trouble := pace.Trouble{Log: p.log.With().Str("queue", queue).Logger(), Doing: "claim"}
	claimed := p.metrics.claims(queue)
	var backlog atomic.Bool
	claim := func(slots int) (int, error) {
		claims, err := p.store.Claim(ctx, p.cfg.claimRequest(queue, slots))
		if ctx.Err() == nil {
			trouble.Report(err)
		}
		backlog.Store(len(claims) == slots && slots >= defaults.MinBatch)
		claimed.Add(float64(len(claims)))
		for _, c := range claims {
			start(c)
		}
		p.slots.give(slots - len(claims))
		return len(claims), err
	}

	share := p.cfg.Concurrency
	if share >= defaults.ClaimBatch/claimsInFlight {
		share /= claimsInFlight
	}
	share = min(share, max(p.cfg.ClaimBatch, defaults.ClaimBatch))
	var overlapped errgroup.Group
	overlapped.SetLimit(claimsInFlight)
	defer func() { _ = overlapped.Wait() }() // claim has reported its errors

	for failures := 0; ; {
		limit, trial := share, p.suspension.admit(ctx)
		if trial {
			limit = 1
		}
		slots := p.slots.take(ctx, limit)
		if slots == 0 {
			return
		}
		if !trial && p.suspension.active() { // it began during the wait for a slot
			p.slots.give(slots)
			continue
		}
		if backlog.Load() && !trial {
			overlapped.Go(func() error {
				_, err := claim(slots)
				return err
			})
			continue
		}
		n, err := claim(slots)
		if err != nil {
			failures++
			pace.Sleep(ctx, p.cfg.retryWait(failures))
			continue
		}
		failures = 0
		if n == 0 && !trial {
			p.store.Wait(ctx, queue, p.cfg.PollEvery)
		}
	}
}
