package store

import (
	"context"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
)

// Sweep is one round of the distributor's work. It takes back the claims that
// have had no heartbeat for reclaimAfter and whose timeout has passed, ends the
// blocks whose time is up, and wakes any signal left waiting for a free target.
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
	{"wake targets", (*sweep).wakeTargets},
	{"end blocks", (*sweep).endBlocks},
	{"store counts", (*sweep).storeCounts},
	{"check the schema", (*sweep).checkSchema},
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

// wakeTargets wakes the waiters of the targets that a reclaim has freed, and
// those that a crash kept afterTransition from waking.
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
func (s *sweep) eachPage(ctx context.Context, filter bson.M, mend func([]*document) (progress bool, err error)) error {
	for {
		page, err := s.loadAll(ctx, schema.ByPhase, filter, withoutPayload().SetLimit(sweepPage))
		if err != nil {
			return err
		}
		progress, err := mend(page)
		if err != nil || !progress || len(page) < sweepPage {
			return err
		}
	}
}
