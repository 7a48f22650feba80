package worker

import (
	"context"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker/internal/keeper"
)

// Rehearse runs one spin as a pool would, but with no database, and returns the handler's
// error. It is what package workertest is built on: use that.
func Rehearse(ctx context.Context, k keeper.Keeper, c *store.Claim, h Handler, log zerolog.Logger) error {
	const never = 365 * 24 * time.Hour // nothing heartbeats
	p, err := newPool(k, Config{ID: c.Signal.ClaimedBy, Concurrency: 1, Timing: store.Timing{ReclaimAfter: never}, Logger: log}, muxOf(h))
	if err != nil {
		return err
	}
	defer p.commands.supervisors.Close()
	p.slots.take(context.Background(), 1)
	a := newActiveClaim(ctx, p, c, p.cfg.Timing)
	var spin sync.WaitGroup
	spin.Go(func() { p.spin(ctx, a) }) // a crash ends the goroutine
	spin.Wait()
	return a.result.err
}
