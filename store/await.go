package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// awaitedPhases are those that a signal leaves only by an operator's action, or to fail.
var awaitedPhases = []Phase{Completed, Failed, Timeout, Cancelled, Blocked}

func (p Phase) endsAwait() bool { return slices.Contains(awaitedPhases, p) }

// Await returns a signal once a majority has it in a terminal phase or Blocked, whether or not
// it succeeded: see [OutputOf]. It waits out trouble with the database until ctx ends, and then
// returns an error that wraps ctx's. All the waiters of a store share one change stream.
func (s *Store) Await(ctx context.Context, id string) (signal Signal, err error) {
	over := false
	s.endings.Await(ctx, id, func() bool {
		for failures := 1; ; failures++ {
			signal, over, err = s.lookForEnding(ctx, id)
			if !Retryable(err) || !pace.Sleep(ctx, pace.Backoff(failures, 2*time.Millisecond, time.Second)) {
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
	if err := cmp.Or(err, found.err); err != nil || !found.ended {
		return Signal{}, false, err
	}
	if found.whole != nil {
		return decode(slices.Clone(found.whole)).Signal, true, nil // other waiters may have the same bytes
	}
	// A read that was already under way may have an ending from before this call, but the next one cannot.
	var own atomic.Bool
	for fresh := false; ; fresh = true {
		select {
		case <-ctx.Done():
			return Signal{}, false, ctx.Err()
		case read := <-s.bulky.shared.DoChan(id, func() (any, error) {
			own.Store(true)
			return s.readBulky(id)
		}):
			if fresh || own.Load() {
				return read.Val.(bulkySignal).copy(), read.Err == nil, read.Err
			}
		}
	}
}

type lookedUp struct {
	ended bool
	// whole is the document of a signal that has ended, unless it is large or has a journal.
	whole bson.Raw
	err   error
}

// errUnconfirmed makes a waiter look again soon. Its stream may have opened too late to see the ending.
var errUnconfirmed = errors.New("no majority has confirmed the signal's ending yet")

// lookUpBatch serves concurrent waiters together.
func (s *Store) lookUpBatch(ids []string) []lookedUp {
	byID, err := s.lookUp(s.db.Lifetime(), ids)
	return seq.Map(ids, func(id string) lookedUp {
		found, stored := byID[id]
		if err != nil || !stored {
			return lookedUp{err: cmp.Or(err, ErrNotFound)}
		}
		return found
	})
}

// lookUp reports only endings that cannot be rolled back. If all of ids have ended, it takes one read.
func (s *Store) lookUp(ctx context.Context, ids []string) (map[string]lookedUp, error) {
	const smallBytes = 16 << 10
	small := expr.And(expr.Not("$journal"), bson.M{"$lte": bson.A{bson.M{"$bsonSize": "$$ROOT"}, smallBytes}})
	ended, err := db.Aggregate[bson.Raw](ctx, s.db, s.db.Confirmed(schema.Signals), options.Aggregate().SetHint(schema.ByID).SetBatchSize(math.MaxInt32),
		bson.M{"$match": undeleted(bson.M{"_id": expr.In(ids), "phase": expr.In(awaitedPhases)})},
		bson.M{"$replaceWith": expr.If(small, "$$ROOT", bson.M{"_id": "$_id"})})
	byID := make(map[string]lookedUp, len(ids))
	for _, raw := range ended {
		found := lookedUp{ended: true}
		if db.StringAt(raw, "phase") != "" {
			found.whole = raw
		}
		byID[db.StringAt(raw, "_id")] = found
	}
	ids = slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return byID[id].ended })
	if err != nil || len(ids) == 0 {
		return byID, err
	}
	rest, err := s.db.ReadAll(ctx, schema.ByID, undeleted(bson.M{"_id": expr.In(ids)}), db.Project("phase"))
	for _, raw := range rest {
		var found lookedUp
		if Phase(db.StringAt(raw, "phase")).endsAwait() {
			found.err = errUnconfirmed
		}
		byID[db.StringAt(raw, "_id")] = found
	}
	return byID, err
}

// bulkyReads bound the memory that many large endings at one moment can take. Those who wait for one signal share a read.
type bulkyReads struct {
	shared singleflight.Group
	room   *semaphore.Weighted
}

const parallelBulkyReads = 8

type bulkySignal struct {
	raw bson.Raw
	// read is raw, decoded, with its journal.
	read *document
}

func (s *Store) readBulky(id string) (bulkySignal, error) {
	ctx := s.db.Lifetime()
	if err := s.bulky.room.Acquire(ctx, 1); err != nil {
		return bulkySignal{}, err
	}
	defer s.bulky.room.Release(1)
	raws, err := db.Find[bson.Raw](ctx, s.db, s.db.Confirmed(schema.Signals), undeleted(bson.M{"_id": id, "phase": expr.In(awaitedPhases)}))
	if len(raws) == 0 { // it was retried or deleted meanwhile
		return bulkySignal{}, cmp.Or(err, errKeepsChanging)
	}
	d := decode(raws[0])
	if latest, err := s.withJournal(ctx, d); latest != d || err != nil {
		return bulkySignal{}, cmp.Or(err, errKeepsChanging)
	}
	return bulkySignal{raws[0], d}, nil
}

// copy returns a signal that shares nothing with another waiter's.
func (b bulkySignal) copy() (signal Signal) {
	if b.read == nil {
		return Signal{}
	}
	signal = decode(slices.Clone(b.raw)).Signal
	signal.Checkpoint, signal.Damage = slices.Clone(b.read.Checkpoint), b.read.Damage
	for _, step := range b.read.Steps {
		step.Result = slices.Clone(step.Result)
		signal.Steps = append(signal.Steps, step)
	}
	return signal
}
