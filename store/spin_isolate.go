package store

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
)

const (
	// mostInOneWrite bounds the claims of one command.
	mostInOneWrite = 5000
	// parallelChunks is how many full commands go at once, and parallelParts how many parts of one that failed.
	parallelChunks, parallelParts = 4, 32
	// fanOut is how many parts the claims of one lane are split into.
	fanOut = 16
)

// isolating passes claims to write in as few parts as it can. A part that is held up or refused is
// split and tried again, until the signals at fault stand alone. So write must be safe to repeat,
// and must note its own successes. The error is that of any part which never had one.
func (s *Store) isolating(ctx context.Context, claims []*Claim, write func(context.Context, []*Claim) error) (failure error) {
	if len(claims) == 1 { // nothing else waits, so it can wait for a lock
		return write(ctx, claims)
	}
	parts := slices.Collect(db.Chunks(claims, mostInOneWrite, (*Claim).size))
	for parallel := parallelChunks; len(parts) > 0; parallel = parallelParts {
		var mu sync.Mutex
		var smaller [][]*Claim
		var round errgroup.Group
		round.SetLimit(parallel)
		for _, part := range parts {
			round.Go(func() error {
				err := s.db.UnlessHeldUp(ctx, db.LoadOf(part, (*Claim).size), func(ctx context.Context) error { return write(ctx, part) })
				if len(part) == 1 || !errors.Is(err, db.ErrHeldUp) && !db.RefusedInPart(err) {
					return err
				}
				mu.Lock()
				defer mu.Unlock()
				smaller = append(smaller, split(part)...)
				return nil
			})
		}
		failure = cmp.Or(failure, round.Wait())
		parts = smaller
	}
	return failure
}

// split goes by the shard key first, so that soon no part is on two shards.
func split(claims []*Claim) [][]*Claim {
	if lanes := seq.GroupBy(claims, func(c *Claim) int { return c.at.Lane }); len(lanes) > 1 {
		return slices.Collect(maps.Values(lanes))
	}
	if queues := seq.GroupBy(claims, func(c *Claim) string { return c.at.Queue }); len(queues) > 1 {
		return slices.Collect(maps.Values(queues))
	}
	return slices.Collect(slices.Chunk(claims, (len(claims)+fanOut-1)/fanOut))
}

// mostAlone is how many acknowledgements and endings may be under way one by one. It
// leaves some of the driver's 100 connections for the heartbeats.
const mostAlone = 64

// writeAlone runs write when there is room for it.
func (s *Store) writeAlone(ctx context.Context, write func() error) error {
	if !s.alone.TryAcquire(1) {
		waiting, cancel := context.WithTimeout(ctx, s.cfg.OpTimeout)
		defer cancel()
		if err := s.alone.Acquire(waiting, 1); err != nil {
			return err
		}
	}
	defer s.alone.Release(1)
	return write()
}
