package store

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/signal-spindle/spindle/store/internal/db"
)

// A listedSignal is what a decision rests on, beyond the signal as it stands.
type listedSignal struct {
	id          string
	fence       int64
	inReview    bool
	predecessor string
	// givenUp has the time in the record of each write to it that was given up.
	givenUp []time.Time
	// mayLand says that the server has not stopped one of those, which can thus be stored later.
	mayLand bool
}

// apply makes m. If its signal has changed since it was read, it reads it and decides again.
func (x *execution) apply(ctx context.Context, m move) (err error) {
	listed := listedSignal{id: m.ID, fence: m.Fence, inReview: m.RequiresManualReview, predecessor: m.Predecessor}
	if !m.givenUp.IsZero() {
		listed.givenUp, listed.mayLand = []time.Time{m.givenUp}, true
		x.countUnconfirmed(-1)
	}
	switch {
	case x.successorIsHeldUp(m.ID): // which this one's ending would let run
		return x.leaveForLast(heldWrite{listed, changeOf(m.document)})
	case !x.DryRun:
		return x.applyAs(ctx, listed, m)
	case x.op.foresee != nil:
		err = x.op.foresee(x.store, ctx, m.document)
	}
	return x.countUnless(err, m.document)
}

func (x *execution) applyAs(ctx context.Context, listed listedSignal, m move) error {
	for range maxRounds {
		now, err := x.store.db.Now(ctx)
		if err := cmp.Or(ctx.Err(), err); err != nil {
			if listed.mayLand {
				x.countUnconfirmed(1)
			}
			return err
		}
		m.record, m.decision, m.note = x.recordAt(now), &x.Decision, x.store.noteOf(&x.Decision, now).from(m.Phase)
		written, err := x.write(ctx, m)
		if written {
			x.made(m)
		}
		_, refused := errors.AsType[*refusal](err)
		switch {
		case written || refused:
			return x.countUnless(err, m.document)
		case errors.Is(err, db.ErrHeldUp), x.timedOutAlone(ctx, err):
			listed.givenUp = append(listed.givenUp, now)
			listed.mayLand = listed.mayLand || !errors.Is(err, db.ErrInterrupted)
			return x.leaveForLast(heldWrite{listed, changeOf(m.document)})
		case err != nil:
			x.countUnconfirmed(1)
			return err
		}
		d, err := x.reload(ctx, listed.id)
		if err != nil {
			if listed.mayLand && !errors.Is(err, ErrNotFound) {
				x.countUnconfirmed(1)
			}
			return err
		}
		if x.storedAfterAll(listed, d) {
			return x.countLate(ctx, heldWrite{listed, changeOf(m.document)})
		}
		m, err = x.decideAgain(listed, d)
		if err != nil {
			return err
		}
	}
	return &refusal{ErrWrongPhase, "it keeps changing"}
}

func (d *Decision) recordAt(now time.Time) ActionRecord {
	return ActionRecord{d.Action, d.Actor, d.Reason, d.FromStart, d.StepsDone, now}
}

// timedOutAlone reports whether a write has timed out although the database is well, and the action has
// other signals. Many writes that wait for locks slow the server down, which can hide that they are held up.
func (x *execution) timedOutAlone(ctx context.Context, err error) bool {
	return mongo.IsTimeout(err) && len(x.Filter.IDs) != 1 && x.store.db.Ping(ctx) == nil
}

// answerGrace is how long a write goes on once its action is cancelled. Its answer keeps the report exact.
const answerGrace = 2 * time.Second

// write sends m. It gives up with [db.ErrHeldUp] rather than wait behind a transaction.
func (x *execution) write(ctx context.Context, m move) (written bool, err error) {
	ctx, done := db.Outlast(ctx, answerGrace)
	defer done()
	err = x.store.db.UnlessHeldUp(ctx, db.Load{Signals: 1, Bytes: MaxPayloadBytes}, func(ctx context.Context) (err error) {
		written, err = x.op.write(x.store, ctx, m)
		return err
	})
	return written, err
}

// reload also finds what is left of a deleted signal, which tells who deleted it.
func (x *execution) reload(ctx context.Context, id string) (*document, error) {
	d, err := x.store.loadOne(ctx, bson.M{"_id": id})
	if errors.Is(err, ErrNotFound) {
		return nil, refusalOf(ErrNotFound)
	}
	return d, err
}

// decideAgain returns the move for a signal that has become d since it was listed, or a refusal.
// A decision was never about a later spin, or about a review other than the one that was listed.
func (x *execution) decideAgain(listed listedSignal, d *document) (move, error) {
	t, err := x.eligible(d)
	if err == nil && x.op.reruns {
		err = x.mayRerun(d)
	}
	spunSince := d.Fence != listed.fence && (d.RequiresManualReview || !x.op.anyFence)
	if err == nil && (spunSince || d.RequiresManualReview != listed.inReview) {
		err = refusalOf(ErrChanged)
	}
	return move{document: d, t: t}, err
}
