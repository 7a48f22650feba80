package worker

import (
	"context"
	"errors"
	"fmt"

	"github.com/signal-spindle/spindle/store"
)

// CompleteWith runs work and completes the signal in one transaction, so that the handler's own writes and
// the completion are stored together or not at all. Make those writes with the context that work is given, on
// the client that the store was opened on. Work may call [Spin.SetOutput], and runs again after a transient error.
//
// The transaction commits during a storm of duplicates, which wait for it, and may last longer than a
// heartbeat. Make it the handler's last step: its commit frees the signal's target. It stores
// what was given to [Spin.FollowUp] before it.
func (s *Spin) CompleteWith(ctx context.Context, work func(ctx context.Context) error) error {
	a := s.active
	if a == nil {
		return work(ctx)
	}
	if err := s.Acknowledge(ctx, store.CompleteWithLasts+a.timing.Heartbeat); err != nil {
		return err
	}
	a.completing.Store(true)
	a.locked.Store(true)
	defer a.locked.Store(false)
	return a.noteCompletion(a.pool.keeper.CompleteWith(ctx, a.claim, work))
}

// Complete completes the signal inside the transaction that ctx carries, for a handler that
// makes its own. Any duplicate or heartbeat since that transaction's first command aborts it, so
// prefer [Spin.CompleteWith]. It stores the output and the follow-ups too, so give those first.
//
// If an earlier transaction has completed the signal, it returns [store.ErrAlreadyCompleted].
// Return that from the transaction, so that its writes are not stored twice.
func (s *Spin) Complete(ctx context.Context) error {
	a := s.active
	if a == nil {
		return nil
	}
	a.completing.Store(true)
	return a.noteCompletion(a.pool.keeper.Complete(ctx, a.claim))
}

// noteCompletion takes the result of a handler's own completion, and returns what to tell the handler.
func (a *activeClaim) noteCompletion(err error) error {
	switch {
	case err == nil:
		a.completed.Store(true)
		a.leaveTarget()
	case errors.Is(err, store.ErrStepInDoubt):
		return Permanent(fmt.Errorf("%w; a transaction that completes the signal happens once anyway, so take it out of the once step", err))
	}
	return a.noteLoss(err)
}
