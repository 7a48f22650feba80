package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
)

// ErrSignalLocked means that an action has skipped signals which an open transaction keeps
// locked, and has dealt with all the others. Repeat it once that transaction has ended.
var ErrSignalLocked = errors.New("an open transaction has the signal locked")

// A heldWrite is one that was given up because it waited, most likely behind somebody's transaction.
type heldWrite struct {
	listed listedSignal
	// change is what to count if it was stored after all.
	change change
}

// maxHeldUp bounds the writes that wait for another try.
const maxHeldUp = MaxCounted

// leaveForLast lets the action go on with its other signals.
func (x *execution) leaveForLast(w heldWrite) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if len(x.heldUp) == maxHeldUp {
		x.report.Unconfirmed++
		return fmt.Errorf("more than %d signals are locked: %w", maxHeldUp, db.ErrHeldUp)
	}
	x.heldUp = append(x.heldUp, w)
	return nil
}

func (x *execution) successorIsHeldUp(id string) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.ContainsFunc(x.heldUp, func(w heldWrite) bool { return w.waits() && w.listed.predecessor == id })
}

func (w heldWrite) waits() bool { return w.change.Phase == Waiting }

// finishHeldUp tries the writes that were held up again, for as long as one command may take.
// If the action has already stopped with an error, it only finds out what became of them.
func (x *execution) finishHeldUp(ctx context.Context, stopped error) error {
	giveUpAt := time.Now().Add(x.store.db.OpTimeout())
	reading, done := db.Outlast(ctx, 2*answerGrace) // the writes under way have had the first half
	defer done()
	for len(x.heldUp) > 0 {
		writes := x.heldUp
		x.heldUp = nil
		// Each is in doubt until its signal has been read.
		x.countUnconfirmed(len(writes))
		settle := func(_ int, w heldWrite) error {
			again := stopped == nil && ctx.Err() == nil && time.Now().Before(giveUpAt)
			d, err := x.reload(reading, w.listed.id)
			switch {
			case errors.Is(err, ErrNotFound):
				x.countUnconfirmed(-1)
			case err == nil:
				err = x.resume(ctx, w, d, again)
			}
			return x.skip(err, 1)
		}
		isWaiting := seq.GroupBy(writes, heldWrite.waits)
		for _, some := range [][]heldWrite{isWaiting[true], isWaiting[false]} {
			stopped = cmp.Or(stopped, db.ForEachParallel(some, settle), ctx.Err())
		}
		x.showProgress()
	}
	if stopped == nil && x.skipped[ErrSignalLocked.Error()] > 0 {
		return ErrSignalLocked
	}
	return stopped
}

// resume settles w, whose signal now stands as d.
func (x *execution) resume(ctx context.Context, w heldWrite, d *document, again bool) error {
	stored := x.storedAfterAll(w.listed, d)
	if !stored && !again && w.listed.mayLand {
		return db.ErrHeldUp // it stays in doubt
	}
	x.countUnconfirmed(-1)
	switch {
	case stored:
		return x.countLate(ctx, w)
	case !again:
		return refusalOf(ErrSignalLocked)
	case x.successorIsHeldUp(w.listed.id):
		return x.leaveForLast(w)
	}
	m, err := x.decideAgain(w.listed, d)
	if err != nil {
		return err
	}
	return x.applyAs(ctx, w.listed, m)
}

// storedAfterAll reports whether d has the record of a write that was given up.
func (x *execution) storedAfterAll(listed listedSignal, d *document) bool {
	return slices.ContainsFunc(d.Actions, func(r ActionRecord) bool {
		return r.Action == x.Action && r.Actor == x.Actor && slices.ContainsFunc(listed.givenUp, r.At.Equal)
	})
}

// countLate counts a change whose own write was never answered, once a majority has it.
func (x *execution) countLate(ctx context.Context, w heldWrite) error {
	ctx, done := db.Outlast(ctx, answerGrace)
	defer done()
	settled, err := x.store.db.ReadSettled(ctx, bson.M{"_id": w.listed.id}, withoutPayload())
	if len(settled) == 0 || !x.storedAfterAll(w.listed, decode(settled[0])) {
		x.countUnconfirmed(1)
		return cmp.Or(err, db.ErrHeldUp)
	}
	x.count(w.change)
	x.keepForAudit(decode(settled[0]))
	return nil
}
