package worker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/store"
)

// A Pool is one worker: a number of slots, filled from some queues.
type Pool struct {
	store   *store.Store
	cfg     Config
	handler Handler
	log     zerolog.Logger
	metrics *collectors

	running atomic.Bool
	slots   *slots
	active  activeClaims
	// writes reports on acknowledgements and results, of which thousands may fail at once.
	writes pace.Trouble
	// unstored counts the results given up at shutdown.
	unstored atomic.Int64
}

// New returns a pool that is ready to [Pool.Run].
func New(st *store.Store, cfg Config, handler Handler) (*Pool, error) {
	if st == nil || handler == nil {
		return nil, errors.New("a pool needs a store and a handler")
	}
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	if command, ok := handler.(Command); ok {
		if err := command.Validate(); err != nil {
			return nil, err
		}
	}
	cfg = cfg.withDefaults()
	m, err := newCollectors(cfg.Registerer, cfg.Queues)
	if err != nil {
		return nil, fmt.Errorf("register metrics: %w", err)
	}
	log := cfg.Logger.With().Str("worker", cfg.ID).Logger()
	return &Pool{
		store: st, cfg: cfg, handler: handler, log: log, metrics: m,
		slots:  newSlots(cfg.Concurrency),
		writes: pace.Trouble{Log: log, Doing: "store the progress of spins"},
	}, nil
}

// Run works until ctx ends, waiting out any outage of the database. It then
// stops claiming, gives the spins [Config.Drain] to end, cancels the rest, and
// releases their claims. It returns when every handler has.
//
// The error is nil unless the database was away at shutdown for so long that
// some results could not be stored.
func (p *Pool) Run(ctx context.Context) error {
	if !p.running.CompareAndSwap(false, true) {
		return errors.New("the pool is already running")
	}
	defer p.running.Store(false)
	p.metrics.free.Add(float64(p.cfg.Concurrency))
	defer p.metrics.free.Sub(float64(p.cfg.Concurrency))
	p.log.Info().Strs("queues", p.cfg.Queues).Int("concurrency", p.cfg.Concurrency).Msg("worker started")

	// At shutdown, claiming stops first, then the spins, and the heartbeats last.
	spinning, stopSpinning := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stopSpinning(nil)
	heartbeating, stopHeartbeating := context.WithCancel(context.WithoutCancel(ctx))
	defer stopHeartbeating()

	var claimers, spins, upkeep sync.WaitGroup
	upkeep.Go(func() { p.keepHeartbeating(heartbeating) })
	upkeep.Go(func() { p.keepCheckingIn(heartbeating) })
	for _, queue := range p.cfg.Queues {
		claimers.Go(func() {
			p.keepClaiming(ctx, queue, func(c *store.Claim) {
				late := ctx.Err() != nil
				spins.Go(func() { p.spin(spinning, c, late) })
			})
		})
	}

	<-ctx.Done()
	p.log.Info().Int("spins", len(p.active.all())).Stringer("drain", p.cfg.Drain).Msg("draining")
	defer time.AfterFunc(p.cfg.Drain, func() { stopSpinning(ErrShutdown) }).Stop()
	claimers.Wait()
	spins.Wait()
	stopHeartbeating()
	upkeep.Wait()
	p.log.Info().Msg("worker stopped")

	if n := p.unstored.Swap(0); n > 0 {
		return fmt.Errorf("the database did not answer before shutdown: %d claims were left to be reclaimed", n)
	}
	return nil
}
