package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/migrations"
	"github.com/signal-spindle/spindle/store/internal/db"
)

// Unique indexes do all the excluding, and the server says nothing when one is gone, as it
// may be after a restore. So the store looks, and neither claims nor submits without them.

// An indexCheck is the result of one look.
type indexCheck struct {
	missing []string
	at      time.Time
	// tried says that the unique indexes were also tried. One that is being built is listed, but refuses no write.
	tried bool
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
	return index == schema.Ready || index == schema.StartBy || index == schema.Suspects || slices.Contains(schema.UniqueIndexes, index)
}

// requireIndexes returns an error if an essential index was missing a moment ago. A write
// that a unique index may have to refuse needs try.
func (s *Store) requireIndexes(ctx context.Context, try bool) error {
	last := s.indexes.Load()
	if last != nil && time.Since(last.at) < indexCheckLasts && (last.tried || !try) {
		return errorIfEssential(last.missing)
	}
	missing, err := s.lookForIndexes(ctx, try || last == nil || len(last.missing) > 0)
	return cmp.Or(err, errorIfEssential(missing))
}

// explainMissingIndex returns err, or if that came of naming an index which is gone, an error that says so.
// A pick names the targets' index before each claim on one, which thus rests on it at this very moment.
func (s *Store) explainMissingIndex(ctx context.Context, err error) error {
	if !db.LacksIndex(err) {
		return err
	}
	return cmp.Or(s.checkIndexes(ctx), err)
}

// checkIndexes looks now, and returns an error if an essential index is missing.
func (s *Store) checkIndexes(ctx context.Context) error {
	missing, err := s.missingIndexes(ctx)
	return cmp.Or(err, errorIfEssential(missing))
}

func errorIfEssential(missing []string) error {
	if slices.ContainsFunc(missing, isEssential) {
		return missingIndexError(missing)
	}
	return nil
}

func (s *Store) missingIndexes(ctx context.Context) ([]string, error) {
	return s.lookForIndexes(ctx, true)
}

// lookForIndexes takes one round trip: a listing, and with try a read through each unique index.
func (s *Store) lookForIndexes(ctx context.Context, try bool) (missing []string, err error) {
	var looks errgroup.Group
	looks.Go(func() (err error) {
		missing, err = s.db.UnlistedIndexes(ctx)
		return err
	})
	built := make([]bool, len(schema.UniqueIndexes))
	for i, index := range schema.UniqueIndexes {
		if try {
			looks.Go(func() (err error) {
				built[i], err = s.db.HasBuilt(ctx, index, bson.M{})
				return err
			})
		}
	}
	if err := looks.Wait(); err != nil {
		return nil, wrap("look for the indexes", err)
	}
	for i, index := range schema.UniqueIndexes {
		if try && !built[i] && !slices.Contains(missing, index) {
			missing = append(missing, index)
		}
	}
	s.noteIndexes(missing, try)
	return missing, nil
}

// noteIndexes keeps a result, and logs it if it is news.
func (s *Store) noteIndexes(missing []string, tried bool) {
	var before []string
	if last := s.indexes.Swap(&indexCheck{missing, time.Now(), tried}); last != nil {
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
