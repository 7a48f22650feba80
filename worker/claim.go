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
func (p *Pool) keepClaiming(ctx context.Context, queue string, start func(c *store.Claim, freeBytes func())) {
	trouble := pace.Trouble{Log: p.log.With().Str("queue", queue).Logger(), Doing: "claim"}
	claimed := p.metrics.claims(queue)
	share := p.shares[queue]
	giveBack := func(slots int) {
		share.give(slots)
		p.slots.give(slots)
	}
	var backlog atomic.Bool
	claim := func(slots int) (int, error) {
		allowance, err := p.held.reserve(ctx, slots)
		if err != nil {
			giveBack(slots)
			return 0, err
		}
		defer allowance.close()
		req := p.cfg.claimRequest(queue, slots)
		req.MaxBytes = allowance.bytes
		claims, err := p.kinds.claim(func(room store.Room) ([]*store.Claim, error) { return p.store.ClaimWithin(ctx, req, room) })
		if ctx.Err() == nil {
			trouble.Report(err)
		}
		backlog.Store(len(claims) == slots && slots >= defaults.MinBatch)
		claimed.Add(float64(len(claims)))
		for _, c := range claims {
			start(c, allowance.spend(c))
		}
		giveBack(slots - len(claims))
		return len(claims), err
	}

	batch := p.cfg.Concurrency
	if batch >= defaults.ClaimBatch/claimsInFlight {
		batch /= claimsInFlight
	}
	batch = min(batch, max(p.cfg.ClaimBatch, defaults.ClaimBatch))
	var overlapped errgroup.Group
	overlapped.SetLimit(claimsInFlight)
	defer func() { _ = overlapped.Wait() }() // claim has reported its errors

	for failures := 0; ; {
		limit, trial := batch, p.suspension.admit(ctx)
		if trial || failures > 0 { // a queue whose claims time out must not keep the slots from the others
			limit = 1
		}
		limit = share.take(ctx, limit)
		slots := p.slots.take(ctx, limit)
		share.give(limit - slots)
		if slots == 0 {
			return
		}
		if !trial && p.suspension.active() { // it began during the wait for a slot
			giveBack(slots)
			continue
		}
		if backlog.Load() && !trial {
			overlapped.Go(func() error {
				_, err := claim(slots)
				return err
			})
			continue
		}
		moreRoom := p.kinds.moreRoom()
		n, err := claim(slots)
		if err != nil {
			failures++
			pace.Sleep(ctx, p.cfg.retryWait(failures))
			continue
		}
		failures = 0
		if n == 0 && !trial {
			p.wait(ctx, moreRoom, queue)
		}
	}
}
