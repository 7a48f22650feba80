package store

import (
	"context"
	"time"
)

// Wait returns when queue may have work, after poll at the latest, or when ctx
// ends. The early return is only a hint, from a change stream: a delayed signal
// that falls due gives none, and nor does a standalone server.
func (s *Store) Wait(ctx context.Context, queue string, poll time.Duration) {
	s.dispatch.Wait(ctx, queue, poll)
}
