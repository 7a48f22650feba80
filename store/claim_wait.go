package store

import (
	"context"
	"time"
)

// Wait returns when queue may have work, after poll at the latest, or when ctx
// ends. The early return is only a hint, from a change stream: a delayed signal
// that falls due gives none, and nor does a standalone server.
//
// Each idle caller thus claims once in every poll. [Store.WaitForWork] does without that.
func (s *Store) Wait(ctx context.Context, queue string, poll time.Duration) {
	s.dispatch.Wait(ctx, queue, poll)
}

// WaitForWork returns true when queue may have work, and false when ctx ends. Call it after a
// claim that took nothing, and claim again after true.
//
// All of a store's callers share a change stream and one query in every poll, whatever their
// queues. So a delayed signal that falls due, or a queue that is resumed, is noticed within about
// a poll. Those on one queue are woken in turn, for as long as their claims find work.
// If the query fails, one caller of each queue is woken, so that its claim can say why.
func (s *Store) WaitForWork(ctx context.Context, queue string, poll time.Duration) bool {
	return s.dispatch.WaitForWork(ctx, queue, poll)
}

// MayHaveWork reports false if queue is paused or has no signal to claim now, and true
// if it has or the database does not say. Concurrent calls share one query, so a crowd
// of claimers can ask this where a claim each would cost too much.
func (s *Store) MayHaveWork(ctx context.Context, queue string) bool {
	return s.dispatch.MayHaveWork(ctx, queue)
}
