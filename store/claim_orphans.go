package store

import (
	"context"
	"time"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/dispatch"
)

// releaseOrphanedClaims gives back whatever a write with an unknown outcome
// has claimed, so that those signals need not wait for a reclaim. It keeps looking
// for as long as the write could still land, and then until the database answers.
func (s *Store) releaseOrphanedClaims(req ClaimRequest, token string, candidates ...dispatch.Candidate) {
	began := time.Now()
	s.db.GoBackground(func(ctx context.Context) {
		for try := 1; ; try++ {
			settled := time.Since(began) > s.cfg.OpTimeout
			orphans, err := s.loadAll(ctx, schema.ByID, s.claimedWith(token, candidates), withoutPayload())
			if err == nil {
				err = db.ForEachParallel(orphans, func(_ int, d *document) error {
					_, err := s.Release(ctx, d.claim(began), "the reply to its claim was lost")
					return err
				})
			}
			if err == nil && (settled || len(orphans) == len(candidates)) ||
				!pace.Sleep(ctx, pace.Backoff(try, 20*time.Millisecond, min(time.Second, req.Timing.Heartbeat/2))) {
				return
			}
		}
	})
}
