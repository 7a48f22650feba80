package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A batch makes many moves in one command, and decides nothing. A move that it does not make,
// whatever the reason, is applied by itself, which finds that reason out.

// movesPerBatch lets the batches of a page overlap their commits.
const movesPerBatch = maxPageSize / 4

// applyAll makes moves: in batches where it can, and the rest one by one.
func (x *execution) applyAll(ctx context.Context, moves []move) error {
	fits := seq.GroupBy(moves, x.fitsBatch)
	batches := slices.Collect(slices.Chunk(fits[true], movesPerBatch))
	err := db.ForEachParallel(batches, func(i int, batch []move) (err error) {
		if len(batch) >= defaults.MinBatch {
			batches[i], err = x.applyBatch(ctx, batch)
		}
		return err
	})
	if err != nil {
		return err
	}
	rest := append(slices.Concat(batches...), fits[false]...)
	return db.ForEachParallel(rest, func(_ int, m move) error { return x.skip(x.apply(ctx, m), 1) })
}

// fitsBatch reports whether the statement of m is all that there is to do for it.
func (x *execution) fitsBatch(m move) bool {
	return x.op.statement != nil && !x.DryRun && len(x.StepsDone) == 0 && !m.alone && m.Damage == "" && !x.successorIsHeldUp(m.ID) &&
		(x.op.needsOwnWrite == nil || !x.op.needsOwnWrite(&m.Signal))
}

// applyBatch makes and counts as many of moves as one write can, and returns the rest.
func (x *execution) applyBatch(ctx context.Context, moves []move) (rest []move, err error) {
	now, err := x.store.db.Now(ctx)
	if err := cmp.Or(ctx.Err(), err); err != nil {
		return nil, err
	}
	writing, doneWriting := db.Outlast(ctx, answerGrace)
	defer doneWriting()
	settling, doneSettling := db.Outlast(ctx, 2*answerGrace)
	defer doneSettling()

	ticket, load := rand.Text(), db.Load{Signals: len(moves), Bytes: db.MaxBytes}
	note := x.store.noteOf(&x.Decision, now)
	for i := range moves {
		moves[i].note = note.from(moves[i].Phase)
	}
	statements, matched := x.statements(moves, x.recordAt(now), ticket), 0
	writeErr := x.store.db.WriteShared(writing, load, false, func(ctx context.Context) (err error) {
		matched, err = x.store.db.WriteAll(ctx, statements)
		return err
	})
	made := moves
	if writeErr != nil || matched != len(moves) || !x.store.db.CountsExactly() {
		made, rest, err = x.store.splitByTicket(settling, moves, ticket, writeErr == nil)
	}
	if err != nil {
		x.countUnconfirmed(len(moves))
		return nil, cmp.Or(writeErr, err)
	}

	if mayLand(writeErr) {
		x.countUnconfirmed(len(rest))
		for i := range rest {
			rest[i].givenUp = now
		}
	}
	for t, some := range seq.GroupBy(made, func(m move) transition { return m.t }) {
		x.store.afterTransition(settling, t, seq.Map(some, func(m move) subject { return subject{Signal: &m.Signal} })...)
	}
	for _, m := range made {
		x.count(changeOf(m.document))
		x.made(m)
	}
	return rest, nil
}

// mayLand reports whether more of a write that returned err can still be stored.
func mayLand(err error) bool {
	return err != nil && !errors.Is(err, db.ErrInterrupted) && !db.RefusedByIndex(err)
}

// A likeness is all that a statement takes from an undamaged signal. Moves that have the same one share a statement.
type likeness struct {
	t              transition
	fence          int64
	hasFingerprint bool
	terms          holdTerms
	journalStamp   string
	unapproved     bool
	dependencies   Dependencies
	keepsItsTime   bool
}

func (m move) likeness() likeness {
	return likeness{m.t, m.Fence, m.Fingerprint != "", m.holdTerms(), m.Journal.Stamp, m.unapproved(), m.Dependencies, m.keepsItsTime()}
}

// statements returns the write of a batch. Across shards an updateMany can miss a signal
// whose chunk is moving, which is then applied by itself, or can meet it twice.
func (x *execution) statements(moves []move, record ActionRecord, ticket string) (statements []mongo.WriteModel) {
	once := bson.M{ticketField: bson.M{"$ne": ticket}}
	// A listing does not tell how large a signal is, so the write passes over any that has more than its share of the bytes.
	small := bson.M{"$expr": bson.M{"$lte": bson.A{bson.M{"$bsonSize": "$$ROOT"}, db.MaxBytes / len(moves)}}}
	for _, alike := range seq.GroupBy(moves, move.likeness) {
		m := alike[0]
		m.record, m.decision, m.ticket = record, &x.Decision, ticket
		st := x.op.statement(x.store, m)
		filter := expr.Merge(x.store.db.AnyOf(seq.Map(alike, move.address)), m.t.matching(m.sameRules(st.conditions)), once, small)
		statements = append(statements, mongo.NewUpdateManyModel().SetFilter(filter).SetUpdate(st.update).SetHint(schema.ByID))
	}
	return statements
}

// ticketField finds the [storedRecord] of a batch.
const ticketField = "actions.ticket"

// splitByTicket reads which of moves the batch with this ticket has made. Its write is confirmed if it returned no error.
func (s *Store) splitByTicket(ctx context.Context, moves []move, ticket string, confirmed bool) (made, rest []move, err error) {
	filter := expr.Merge(s.db.AnyOf(seq.Map(moves, move.address)), bson.M{ticketField: ticket})
	var found []bson.Raw
	if confirmed {
		found, err = s.db.ReadAll(ctx, schema.ByID, filter, db.Project("_id"))
	} else {
		found, err = s.db.ReadSettled(ctx, filter, db.Project("_id"))
	}
	marked := make(map[string]bool, len(found))
	for _, raw := range found {
		marked[db.StringAt(raw, "_id")] = true
	}
	isMade := seq.GroupBy(moves, func(m move) bool { return marked[m.ID] })
	return isMade[true], isMade[false], err
}
