package store

import (
	"context"
	"time"
)

// OpenWith is Open with more options for the store's own client. A test can then
// watch the commands of the production path, which Config.Client would change.
var OpenWith = open

// SweepAt sweeps as if the database's clock showed this time, but reclaims nothing.
func (s *Store) SweepAt(ctx context.Context, at time.Time) error {
	return (&sweep{Store: s, request: SweepRequest{ReclaimAfter: time.Hour, At: at}}).run(ctx)
}

// SetExtraPatience lets a write take this much longer before it is taken to be held up.
func (s *Store) SetExtraPatience(extra time.Duration) { s.db.SetExtraPatience(extra) }
