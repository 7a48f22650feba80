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
// blocks whose time is up, cancels the signals that have expired, and wakes any
// signal left waiting for a free target or for a predecessor or dependency that has ended.
// It also lets go of signals that were kept for their dependents, deletes what is left of those that are gone, and
// completes the audit trail.
// It returns what it reclaimed, even with an error.
//
// Sweeps may overlap. But after an outage, workers need time to report before
// the next one, and a step of the database's clock needs a [Sweeper]. Package
// distributor sees to both.
func (s *Store) Sweep(ctx context.Context, reclaimAfter time.Duration) ([]Reclaim, error) {
	began := time.Now()
	if _, err := s.db.Now(ctx); err != nil {
		return nil, wrap("sweep", err)
	}
	at := s.db.At(began)
	round := &sweep{Store: s, request: SweepRequest{ReclaimAfter: reclaimAfter, At: at, ReclaimAsOf: at}}
	err := round.run(ctx)
	return round.result.Reclaims, err
}

// sweepSteps run in order. One that fails does not stop the others.
var sweepSteps = []struct {
	name string
	run  func(*sweep, context.Context) error
}{
	{"reclaim", (*sweep).reclaim},
	{"mend a step of the clock", (*sweep).mendStepsBack},
	{"end blocks", (*sweep).endBlocks},
	{"expire", (*sweep).expireAll},
	{"hand fingerprints over", (*sweep).handOverAll},
	{"wake targets", (*sweep).wakeTargets},
	{"drop leftovers", (*sweep).dropLeftovers},
	{"tell dependents", (*sweep).settleAll},
	{"end the retention of dependencies", (*sweep).letGoAll},
	{"complete the audit trail", (*sweep).auditLeftovers},
	{"store counts", (*sweep).storeCounts},
	{"check the schema", (*sweep).checkSchema},
	{"check the indexes", (*sweep).checkIndexes},
}

// A sweep is one call of Sweep.
type sweep struct {
	*Store
	request SweepRequest
	steps   clockSteps
	began   time.Time

	result SweepResult
	// heldBack says that an abandoned claim was left for a later ReclaimAsOf.
	heldBack bool
	// mended lists the steps back that need no more work.
	mended []clockStep
}

func (s *sweep) run(ctx context.Context) error {
	if s.request.ReclaimAfter <= 0 {
		return invalid("ReclaimAfter", "must be above 0s, not %v", s.request.ReclaimAfter)
	}
	s.began = time.Now()
	var failures error
	for _, step := range sweepSteps {
		failures = errors.Join(failures, wrap(step.name, step.run(s, ctx)))
	}
	if failures != nil || s.heldBack || s.request.Unhealthy {
		return failures
	}
	err := s.record(ctx)
	s.result.Recorded = err == nil
	return wrap("record the sweep", err)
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
	update := bson.M{"$currentDate": bson.M{"at": true}}
	if standards := s.request.Standards; standards != (Standards{}) {
		standards.RateWindow, standards.Recorded = Duration(s.cfg.RateWindow), true
		update["$set"] = bson.M{"standards": standards.withDefaults()}
	}
	_, err := s.db.Collection(schema.Meta).UpdateByID(ctx, schema.MetaSweep, update, options.UpdateOne().SetUpsert(true))
	return err
}
