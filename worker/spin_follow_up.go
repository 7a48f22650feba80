package worker

import (
	"context"
	"errors"

	"github.com/signal-spindle/spindle/store"
)

var (
	errFollowUpInTransaction = Permanent(errors.New("a follow-up is refused inside a transaction, which may run twice and would then add it twice: " +
		"add it before the transaction, or call Store.Submit inside"))
	errFollowUpInStep  = Permanent(errors.New("a follow-up is refused inside a step, which a later spin would skip: add it after the step"))
	errFollowUpTooLate = Permanent(errors.New("a follow-up must be added before the signal is completed"))
)

// FollowUp adds requests that are stored with the signal's completion, all or none, and never if the spin
// ends in another way. It writes nothing itself. Calls add up, and a request may be After the Ref of one
// from an earlier call. An invalid request is a [Permanent] error, and that call then adds none.
//
// Follow-ups last only as long as the spin. So it is refused inside a [Step], which a later spin would
// skip. Call it before [Spin.CompleteWith] or [Spin.Complete].
//
// If the store refuses them at the completion, as for a reused key or an unknown id, the
// signal still completes, and its FollowUpsDropped says why.
func (s *Spin) FollowUp(ctx context.Context, reqs ...store.Request) error {
	a := s.active
	switch {
	case a == nil:
		return nil
	case inTransaction(ctx) || a.locked.Load():
		return errFollowUpInTransaction
	case ctx.Value(inStepKey{}) != nil:
		return errFollowUpInStep
	case a.completed.Load():
		return errFollowUpTooLate
	}
	return Permanent(a.pool.keeper.FollowUp(ctx, a.claim, reqs...))
}
