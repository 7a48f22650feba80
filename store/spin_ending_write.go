package store

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// An endingWrite is an ending for the claim on one signal, on its way to being stored. It matches only
// if the facts that decide its fate are still as its document has them.
type endingWrite struct {
	*document
	ending ending
	// bytes is about the size of the stored signal.
	bytes int
	// stamp goes in the receipt, and tells this write from any other that ends the claim in the same way.
	stamp int64

	// decideEndings sets fate, streak and edit.
	fate fate
	// streak is set for a strike, and is stored together with the ending.
	streak *streak
	edit   db.Edit

	// written says that this write has ended the claim.
	written bool
	// err is set if a write that it shared has failed.
	err error
}

func newEndingWrite(d *document, e ending, bytes int) *endingWrite {
	return &endingWrite{document: d, ending: e, bytes: bytes, stamp: rand.Int64()}
}

// size is about what the signal will weigh.
func (w *endingWrite) size() int { return w.bytes + w.ending.size() }

func (w *endingWrite) transition() transition { return w.ending.transitionTo(w.fate.phase) }

func (w *endingWrite) isStrike() bool {
	return w.Fingerprint != "" && w.ending.isStrike(w.ending.fateOf(&w.Signal))
}

// mayShare reports whether w can be given to endTogether. A strike takes the others into its transaction.
func (s *Store) mayShare(w *endingWrite) bool { return s.db.SharesAtomically() || !w.isStrike() }

// An endingBasis is what a write rests on, besides its token. Writes with the same basis share a filter.
type endingBasis struct {
	transition
	attempt                                   int
	acknowledged, cancelRequested, stepsBegun bool
	terms                                     holdTerms
}

func (w *endingWrite) basis() endingBasis {
	terms := w.holdTerms()
	terms.cooldown = 0 // which no filter has
	return endingBasis{w.transition(), w.Attempt, w.Acknowledged, w.CancelRequested, len(w.StepsBegun) > 0, terms}
}

func (b endingBasis) matching(conditions bson.M) bson.M {
	return b.transition.matching(expr.Merge(conditions, b.terms.matching(), stepsBegun(b.stepsBegun), bson.M{
		"attempt": b.attempt, "acknowledged": expr.BoolOrMissing(b.acknowledged), "cancelRequested": expr.BoolOrMissing(b.cancelRequested),
	}))
}

// decideEndings works out what each write will store.
func (s *Store) decideEndings(ctx context.Context, writes []*endingWrite) error {
	now, err := s.db.Now(ctx)
	if err != nil {
		return err
	}
	var strikes []*endingWrite
	for _, w := range writes {
		w.fate = w.ending.fateOf(&w.Signal)
		if w.isStrike() {
			strikes = append(strikes, w)
		}
	}
	// A streak cannot change while the claim stands. It is read first, since a
	// transaction that began with a read would lose to every duplicate in a storm.
	streaks, err := s.extendedStreaks(ctx, seq.Map(strikes, func(w *endingWrite) *Signal { return &w.Signal }), now)
	if err != nil {
		return err
	}
	for i, w := range strikes {
		w.streak = &streaks[i]
		if len(w.streak.Signals) >= s.cfg.BlockAfter && !w.fate.review {
			w.fate.phase = Blocked
		}
	}
	for _, w := range writes {
		if _, err := allow(w.transition().by, Processing, w.fate.phase); err != nil {
			return err
		}
		w.edit = s.endingFields(w, now)
	}
	return nil
}

// writeEndings ends the claims whose signals still meet conditions, and then saves the streaks of those. If
// there are any, it needs a transaction. What it notes as written holds only if that commits.
func (s *Store) writeEndings(ctx context.Context, writes []*endingWrite, conditions bson.M) error {
	var statements []mongo.WriteModel
	for b, alike := range seq.GroupBy(writes, (*endingWrite).basis) {
		statements = append(statements, s.db.Edits(seq.Map(alike, func(w *endingWrite) db.Edit { return w.edit }), b.matching(conditions))...)
	}
	matched, err := s.db.WriteAll(ctx, statements)
	for _, w := range writes {
		w.written = matched > 0
	}
	// Outside a transaction, a refusal of one signal does not undo the others.
	if matched > 0 && matched < len(writes) || db.RefusedInPart(err) && !db.Joined(ctx) {
		if err := s.findWritten(ctx, writes); err != nil {
			return err
		}
	}
	var streaks []*streak
	for _, w := range writes {
		if w.written && w.isStrike() {
			streaks = append(streaks, w.streak)
		}
	}
	return cmp.Or(s.saveStreaks(ctx, streaks), err)
}

// findWritten learns from the receipts which of writes are stored.
func (s *Store) findWritten(ctx context.Context, writes []*endingWrite) error {
	ours := bson.M{"$elemMatch": bson.M{"stamp": expr.In(seq.Map(writes, func(w *endingWrite) int64 { return w.stamp }))}}
	raws, err := s.db.ReadAll(ctx, schema.ByID, s.db.AnyOf(seq.Map(writes, (*endingWrite).address)), options.Find().SetProjection(bson.M{"receipts": ours}))
	found := make(map[int64]bool, len(raws))
	for _, raw := range raws {
		if stamp, ok := raw.Lookup("receipts", "0", "stamp").Int64OK(); ok {
			found[stamp] = true
		}
	}
	for _, w := range writes {
		w.written = found[w.stamp]
	}
	return err
}

// endAlone makes one write, and waits for its signal if that is locked. The caller runs afterEndings.
func (s *Store) endAlone(ctx context.Context, w *endingWrite, conditions bson.M) error {
	alone := []*endingWrite{w}
	err := s.decideEndings(ctx, alone)
	if err == nil {
		err = s.db.AtomicallyIf(ctx, w.isStrike(), func(ctx context.Context) error { return s.writeEndings(ctx, alone, conditions) })
	}
	w.written = w.written && err == nil
	return err
}

// endTogether makes writes, usually with one command, and waits for no lock. It
// leaves each written, unmatched or with an error. The caller runs afterEndings.
func (s *Store) endTogether(ctx context.Context, writes []*endingWrite, conditions bson.M) {
	// The streaks may be on a shard that is down, which need not stop the endings that have none.
	err := s.db.UnlessHeldUp(ctx, db.Load{Signals: len(writes)}, func(ctx context.Context) error { return s.decideEndings(ctx, writes) })
	if err != nil {
		failWrites(writes, err)
		return
	}
	s.writeOrHalve(ctx, writes, conditions)
}

// writeOrHalve tries again in halves after a conflict. Strikes need a transaction, and a storm on
// one of their signals would otherwise send every batch back to a transaction for each.
func (s *Store) writeOrHalve(ctx context.Context, writes []*endingWrite, conditions bson.M) {
	err := s.db.WriteShared(ctx, db.LoadOf(writes, (*endingWrite).size), slices.ContainsFunc(writes, (*endingWrite).isStrike),
		func(ctx context.Context) error { return s.writeEndings(ctx, writes, conditions) })
	switch half := len(writes) / 2; {
	case db.Conflicted(err) && len(writes) >= defaults.MinBatch:
		s.writeOrHalve(ctx, writes[:half], conditions)
		s.writeOrHalve(ctx, writes[half:], conditions)
	case err != nil:
		failWrites(writes, err)
	}
}

func failWrites(writes []*endingWrite, err error) {
	for _, w := range writes {
		w.written, w.err = false, err
	}
}

// mayBeAnothers reports whether a shared write may have failed because of one signal, so that each should try alone.
func mayBeAnothers(err error) bool {
	return errors.Is(err, db.ErrHeldUp) || db.Aborted(err) || isSignalsOwn(err)
}

// afterEndings runs afterTransition once for each transition that was written.
func (s *Store) afterEndings(ctx context.Context, writes ...*endingWrite) {
	subjects := map[transition][]subject{}
	for _, w := range writes {
		if w.written {
			subjects[w.transition()] = append(subjects[w.transition()], subject{&w.Signal, w.ending.claim})
		}
	}
	for t, subjects := range subjects {
		s.afterTransition(ctx, t, subjects...)
	}
}
