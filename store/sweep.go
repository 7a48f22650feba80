package store

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
)

// Sweep is one round of the distributor's work. It takes back the claims that
// have had no heartbeat for reclaimAfter and whose timeout has passed, ends the
// blocks whose time is up, cancels the signals that have expired, and wakes any
// signal left waiting for a free target or for a predecessor that has ended.
// It also deletes the keys, steps and checkpoints of signals that are gone.
// It returns what it reclaimed, even with an error.
//
// Sweeps may overlap. But after an outage, workers need time to report before
// the next one; package distributor sees to that.
func (s *Store) Sweep(ctx context.Context, reclaimAfter time.Duration) ([]Reclaim, error) {
	if reclaimAfter <= 0 {
		return nil, invalid("ReclaimAfter", "must be above 0s, not %v", reclaimAfter)
	}
	began := time.Now()
	if _, err := s.db.Now(ctx); err != nil {
		return nil, wrap("sweep", err)
	}
	round := &sweep{Store: s, window: reclaimAfter, start: s.db.At(began)}
	var failures error
	for _, step := range sweepSteps {
		failures = errors.Join(failures, wrap(step.name, step.run(round, ctx)))
	}
	if failures != nil {
		return round.reclaims, failures
	}
	return round.reclaims, wrap("record the sweep", round.record(ctx))
}

// sweepSteps run in order. One that fails does not stop the others.
var sweepSteps = []struct {
	name string
	run  func(*sweep, context.Context) error
}{
	{"reclaim", (*sweep).reclaim},
	{"end blocks", (*sweep).endBlocks},
	{"expire", (*sweep).expireAll},
	{"hand fingerprints over", (*sweep).handOverAll},
	{"wake targets", (*sweep).wakeTargets},
	{"drop leftovers", (*sweep).dropLeftovers},
	{"store counts", (*sweep).storeCounts},
	{"check the schema", (*sweep).checkSchema},
	{"check the indexes", (*sweep).checkIndexes},
}

// A sweep is one call of Sweep.
type sweep struct {
	*Store
	// window is the distributor's ReclaimAfter.
	window time.Duration
	// start is when the sweep began, by the database's clock.
	start    time.Time
	reclaims []Reclaim
}

// wakeTargets wakes the waiters that a crash kept afterTransition from waking.
func (s *sweep) wakeTargets(ctx context.Context) error { return s.dispatch.WakeAllTargets(ctx) }

func (s *sweep) storeCounts(ctx context.Context) error { return s.tally.Flush(ctx) }

// checkSchema only warns of a newer schema, so it never fails the sweep.
func (s *sweep) checkSchema(ctx context.Context) error {
	if _, err := s.readMeta(ctx); err != nil {
		s.cfg.Logger.Debug().Err(err).Msg("cannot read the schema version")
	}
	return nil
}

func (s *sweep) record(ctx context.Context) error {
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	_, err := s.db.Collection(schema.Meta).UpdateByID(ctx, schema.MetaSweep,
		bson.M{"$currentDate": bson.M{"at": true}}, options.UpdateOne().SetUpsert(true))
	return err
}

// sweepPage bounds the memory of a sweep.
const sweepPage = 2000

// eachPage passes the signals that filter matches to mend, which must make them stop
// matching. It reads again for as long as pages are full and mend makes progress.
func (s *sweep) eachPage(ctx context.Context, index string, filter bson.M, mend func([]*document) (progress bool, err error)) error {
	for {
		page, err := s.loadAll(ctx, index, filter, withoutPayload().SetLimit(sweepPage))
		if err != nil {
			return err
		}
		progress, err := mend(page)
		if err != nil || !progress || len(page) < sweepPage {
			return err
		}
	}
}

// writeEach mends a page by one write to each of its signals.
func writeEach(ctx context.Context, write func(context.Context, *document) (written bool, err error)) func([]*document) (bool, error) {
	return func(page []*document) (progress bool, err error) {
		var anyWritten atomic.Bool
		err = db.ForEachParallel(page, func(_ int, d *document) error {
			written, err := write(ctx, d)
			anyWritten.CompareAndSwap(false, written)
			return err
		})
		return anyWritten.Load(), err
	}
}
