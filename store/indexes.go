package store

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/migrations"
	"github.com/signal-spindle/spindle/store/internal/dispatch"
)

// Unique indexes do all the excluding, and the server says nothing when one is gone, as it
// may be after a restore. So the store looks, and neither claims nor submits without them.

// An indexCheck is the result of one look.
type indexCheck struct {
	missing []string
	at      time.Time
}

const indexCheckLasts = time.Second

// A missingIndexError lists indexes, and is a [migrations.ErrIndexMissing].
type missingIndexError []string

func (e missingIndexError) Error() string {
	return fmt.Sprintf("%v from the signals (%s): run `spindle migrate`", migrations.ErrIndexMissing, strings.Join(e, ", "))
}

func (missingIndexError) Unwrap() error { return migrations.ErrIndexMissing }

// ProbeCode lets a readiness probe show the error, which names no host.
func (missingIndexError) ProbeCode() string { return "index_missing" }

// isEssential reports whether work would repeat, or never run, without an index.
func isEssential(index string) bool {
	return index == schema.Ready || slices.Contains(schema.UniqueIndexes, index)
}

// requireIndexes returns an error if an essential index was missing a moment ago.
func (s *Store) requireIndexes(ctx context.Context) error {
	if last := s.indexes.Load(); last != nil && time.Since(last.at) < indexCheckLasts {
		return errorIfEssential(last.missing)
	}
	return s.checkIndexes(ctx)
}

// requireIndexesFor is requireIndexes for a claim. One on a target rests on its index at this very moment.
func (s *Store) requireIndexesFor(ctx context.Context, candidates []dispatch.Candidate) error {
	err := s.requireIndexes(ctx)
	i := slices.IndexFunc(candidates, func(c dispatch.Candidate) bool { return c.Target != "" })
	if err != nil || i < 0 {
		return err
	}
	c := candidates[i]
	built, err := s.db.HasBuilt(ctx, schema.TargetLock, bson.M{"queue": c.Queue, "lane": c.Lane, "target": c.Target, "phase": Processing})
	if err == nil && !built {
		s.noteIndexes([]string{schema.TargetLock})
		return missingIndexError{schema.TargetLock}
	}
	return err
}

// checkIndexes looks now, and returns an error if an essential index is missing.
func (s *Store) checkIndexes(ctx context.Context) error {
	missing, err := s.missingIndexes(ctx)
	if err != nil {
		return err
	}
	return errorIfEssential(missing)
}

func errorIfEssential(missing []string) error {
	if slices.ContainsFunc(missing, isEssential) {
		return missingIndexError(missing)
	}
	return nil
}

// missingIndexes takes one command, unless it is the first to find the unique indexes listed.
func (s *Store) missingIndexes(ctx context.Context) ([]string, error) {
	missing, err := s.db.UnlistedIndexes(ctx)
	if err != nil {
		return nil, wrap("list the indexes", err)
	}
	last := s.indexes.Load()
	for _, index := range schema.UniqueIndexes {
		if slices.Contains(missing, index) || last != nil && !slices.Contains(last.missing, index) {
			continue
		}
		built, err := s.db.HasBuilt(ctx, index, bson.M{}) // until then it refuses no write
		if err != nil {
			return nil, wrap("try the indexes", err)
		}
		if !built {
			missing = append(missing, index)
		}
	}
	s.noteIndexes(missing)
	return missing, nil
}

// noteIndexes keeps a result, and logs it if it is news.
func (s *Store) noteIndexes(missing []string) {
	var before []string
	if last := s.indexes.Swap(&indexCheck{missing, time.Now()}); last != nil {
		before = last.missing
	}
	s.indexesMissing.Set(float64(len(missing)))
	switch {
	case slices.Equal(missing, before):
	case len(missing) == 0:
		s.cfg.Logger.Info().Msg("the missing indexes are back")
	case slices.ContainsFunc(missing, isEssential):
		s.cfg.Logger.Error().Strs("indexes", missing).Msg("indexes are missing, so nothing is submitted or claimed until `spindle migrate` has rebuilt them")
	default:
		s.cfg.Logger.Warn().Strs("indexes", missing).Msg("indexes are missing, so some queries fail until `spindle migrate` has rebuilt them")
	}
}
