package worker

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/rs/zerolog"

	"github.com/signal-spindle/spindle/store"
)

// A Handler does a signal's work, and steers by its error: nil completes the
// signal, [Permanent] fails it for good, [Snooze] puts it off, [RetryAfter] picks the
// delay, and any other error retries it with backoff. A panic is [Uncertain].
//
// It must return soon after ctx ends. [context.Cause] then gives [ErrClaimLost],
// [ErrCancelRequested], [ErrRunLimit] or [ErrShutdown]. The deadline of ctx is the
// run limit, and its Err is [context.Canceled] whatever the cause. Some clients, MongoDB's among
// them, set their own timeout aside for a deadline: give such a call a shorter one.
type Handler interface {
	Handle(ctx context.Context, spin *Spin) error
}

// HandlerFunc makes a [Handler] of a function.
type HandlerFunc func(ctx context.Context, spin *Spin) error

// Handle calls f.
func (f HandlerFunc) Handle(ctx context.Context, spin *Spin) error { return f(ctx, spin) }

// Why a handler's context ends.
var (
	// ErrClaimLost means that the claim was taken back, or soon could be.
	ErrClaimLost = store.ErrClaimLost
	// ErrCancelRequested means that an operator cancelled the signal.
	ErrCancelRequested = errors.New("an operator cancelled the signal")
	// ErrRunLimit means that the spin has lasted its run limit: the signal's MaxRun, or else its kind's or the pool's.
	ErrRunLimit = errors.New("the spin passed its run limit")
	// ErrShutdown means that the pool is stopping, and [Config.Drain] is over.
	ErrShutdown = errors.New("the worker is shutting down")
)

// A Spin is one run of a handler on a signal. Its methods are safe for concurrent
// use. To test a handler, use package workertest, or pass it a literal: steps then simply
// run, and the methods store nothing.
type Spin struct {
	// Signal is as it stood when the spin began.
	store.Signal

	active *activeClaim
}

// Acknowledge protects the claim for timeout (24 h at most), even if no heartbeat
// gets through. Call it before a step that could cut the worker off from the
// database. If the worker dies, the signal waits that long for another.
func (s *Spin) Acknowledge(ctx context.Context, timeout time.Duration) error {
	if s.active == nil {
		return nil
	}
	sentAt := time.Now()
	_, err := s.active.pool.keeper.Acknowledge(ctx, s.active.claim, timeout)
	if err == nil {
		s.active.safeUntil(sentAt.Add(max(timeout, s.active.timing.ReclaimAfter)))
	}
	return s.active.noteLoss(err)
}

// Logger returns the pool's logger, with the signal's id, queue, kind and attempt.
func (s *Spin) Logger() *zerolog.Logger {
	if s.active == nil {
		return new(zerolog.Nop())
	}
	return new(s.active.pool.log.With().Str("signal", s.ID).Str("queue", s.Queue).Str("kind", s.Kind).Int("attempt", s.Attempt).Logger())
}

// Slog is [Spin.Logger] as a [slog.Logger], whichever sort the pool was given.
func (s *Spin) Slog() *slog.Logger {
	if s.active == nil || s.active.pool.cfg.Slog == nil {
		return slog.New(zerolog.NewSlogHandler(*s.Logger()))
	}
	cfg := &s.active.pool.cfg
	return cfg.Slog.With("worker", cfg.ID, "signal", s.ID, "queue", s.Queue, "kind", s.Kind, "attempt", s.Attempt)
}
