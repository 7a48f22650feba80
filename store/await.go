package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// awaitedPhases are those that a signal leaves only by an operator's action, or to fail.
var awaitedPhases = []Phase{Completed, Failed, Timeout, Cancelled, Blocked}

func (p Phase) endsAwait() bool { return slices.Contains(awaitedPhases, p) }

// Await returns a signal once it is in a terminal phase or Blocked, whether or not it
// succeeded: see [OutputOf]. It waits out trouble with the database until ctx ends, and then
// returns an error that wraps ctx's. All the waiters of a store share one change stream.
func (s *Store) Await(ctx context.Context, id string) (signal Signal, err error) {
	over := false
	s.endings.Await(ctx, id, func() bool {
		for failures := 1; ; failures++ {
			signal, over, err = s.lookForEnding(ctx, id)
			if !Retryable(err) || !pace.Sleep(ctx, pace.Backoff(failures, 50*time.Millisecond, time.Second)) {
				return over || err != nil
			}
		}
	})
	switch {
	case over && err == nil:
		return signal, nil
	case ctx.Err() != nil && err != nil && !errors.Is(err, ctx.Err()):
		err = fmt.Errorf("%w, after: %w", ctx.Err(), err)
	}
	return Signal{}, wrap("await the signal", cmp.Or(err, ctx.Err()))
}

func (s *Store) lookForEnding(ctx context.Context, id string) (_ Signal, over bool, err error) {
	found, err := s.lookups.Do(ctx, id)
	if err := cmp.Or(err, found.err); err != nil || !Phase(db.StringAt(found.raw, "phase")).endsAwait() {
		return Signal{}, false, err
	}
	d, err := s.withJournal(ctx, decode(slices.Clone(found.raw))) // other waiters may have the same bytes
	if err != nil {
		return Signal{}, false, err
	}
	return d.Signal, d.Phase.endsAwait() || d.Damage != "", nil
}

type lookedUp struct {
	raw bson.Raw
	err error
}

// lookUpBatch serves concurrent waiters with one read. It gets a whole document only for a signal that has ended.
func (s *Store) lookUpBatch(ids []string) []lookedUp {
	raws, err := db.Aggregate[bson.Raw](s.db.Lifetime(), s.db, s.db.Signals, options.Aggregate().SetHint(schema.ByID).SetBatchSize(math.MaxInt32),
		bson.M{"$match": bson.M{"_id": expr.In(ids)}},
		bson.M{"$replaceWith": expr.If(inPhase(awaitedPhases...), "$$ROOT", bson.M{"_id": "$_id"})})
	byID := seq.GroupBy(raws, func(raw bson.Raw) string { return db.StringAt(raw, "_id") })
	return seq.Map(ids, func(id string) lookedUp {
		if err != nil || byID[id] == nil {
			return lookedUp{err: cmp.Or(err, ErrNotFound)}
		}
		return lookedUp{raw: byID[id][0]}
	})
}
