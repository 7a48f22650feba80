package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/dispatch"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A claimRound is one try to claim a selection. Another process may get there first.
type claimRound struct {
	*Store
	*dispatch.Selection
	req      ClaimRequest
	oneByOne bool
}

func (r claimRound) claim(ctx context.Context) ([]*Claim, error) {
	if len(r.Candidates) == 0 {
		return nil, nil
	}
	if err := r.requireIndexes(ctx, false); err != nil {
		return nil, err
	}
	if r.oneByOne || len(r.Candidates) < defaults.MinBatch || r.req.Batch < defaults.MinBatch {
		return r.claimEach(ctx, r.Candidates)
	}
	// One that may still be locked would cost the batch its transaction.
	wasLocked := seq.GroupBy(r.Candidates, func(c dispatch.Candidate) bool { return c.WasLocked })
	first, err := r.claimEach(ctx, wasLocked[true])
	if len(wasLocked[false]) == 0 {
		return first, err
	}
	rest, batchErr := r.claimBatch(ctx, wasLocked[false])
	return append(first, rest...), cmp.Or(err, batchErr)
}

func (r claimRound) claimEach(ctx context.Context, candidates []dispatch.Candidate) ([]*Claim, error) {
	claims := make([][]*Claim, len(candidates))
	err := db.ForEachParallel(candidates, func(i int, candidate dispatch.Candidate) (err error) {
		claims[i], err = r.claimOne(ctx, candidate)
		return err
	})
	return slices.Concat(claims...), err
}

// withoutWaiting makes a claim's write so that no lock holds it up for long. In a transaction
// it fails at once, as [db.Aborted]. Outside one it is cheaper, and fails with [db.ErrHeldUp].
func (r claimRound) withoutWaiting(ctx context.Context, candidates []dispatch.Candidate, inTransaction bool, write func(context.Context) error) error {
	if (inTransaction || r.Locks.Expected()) && !r.db.Standalone() {
		return r.db.Atomically(ctx, write)
	}
	err := r.db.UnlessHeldUp(ctx, db.LoadOf(candidates, func(c dispatch.Candidate) int { return c.Bytes }), write)
	if errors.Is(err, db.ErrHeldUp) {
		r.Locks.Expect()
	}
	return err
}

// A claimVariant is the part of a claim's write that differs between candidates.
type claimVariant struct {
	// attempt is the count that the candidate had when it was read.
	attempt int
	// acknowledge makes the claim its own acknowledgement.
	acknowledge bool
}

func (r claimRound) variantFor(c dispatch.Candidate) claimVariant {
	return claimVariant{c.Attempt, r.req.Acknowledge && !c.NeedsAcknowledgement}
}

// write is the claim, for one signal or many: what must still be true of a
// candidate, and what becomes of it. Setting the phase takes its target's lock.
func (r claimRound) write(v claimVariant, token string) (conditions, update bson.M) {
	conditions = claiming.matching(bson.M{
		"parked": false, "runAt": bson.M{"$lte": r.DueBy}, "attempt": v.attempt, "waitingFor": bson.M{"$exists": false},
	})
	set := bson.M{
		"token": token, "claimedBy": r.req.Worker, "acknowledged": v.acknowledge,
		"reclaimAfterMs": r.req.Timing.ReclaimAfter.Milliseconds(), "timeout": nil,
	}
	if v.acknowledge {
		set["timeout"], set["attempt"], set["startedAt"] = r.Now.Add(r.req.Timing.AckTimeout), v.attempt+1, r.Now
	}
	return conditions, claiming.update(set, bson.M{"$inc": bson.M{"fence": 1}, "$currentDate": bson.M{"claimedAt": true}})
}

// A try is one write that claims candidates.
type try struct {
	claimRound
	candidates []dispatch.Candidate
	token      string
	sentAt     time.Time
}

func (r claimRound) newTry(candidates ...dispatch.Candidate) try {
	return try{r, candidates, rand.Text(), time.Now()}
}

// claimOne returns no claim if the race for the candidate was lost.
func (r claimRound) claimOne(ctx context.Context, candidate dispatch.Candidate) ([]*Claim, error) {
	t := r.newTry(candidate)
	conditions, update := r.write(r.variantFor(candidate), t.token)
	var raw bson.Raw
	err := r.withoutWaiting(ctx, t.candidates, r.oneByOne || candidate.WasLocked, func(ctx context.Context) (err error) {
		ctx, done := r.db.WithDeadline(ctx)
		defer done()
		raw, err = r.db.Signals.FindOneAndUpdate(ctx, candidate.Where(conditions), update,
			options.FindOneAndUpdate().SetHint(schema.ByID).SetReturnDocument(options.After)).Raw()
		return err
	})
	switch {
	case errors.Is(err, mongo.ErrNoDocuments), db.RefusedByIndex(err):
		return nil, nil
	case db.Conflicted(err):
		r.Locks.Met(candidate)
		r.db.SuspectAbandonedTransactions()
		return nil, nil
	case errors.Is(err, db.ErrHeldUp):
		return t.salvage(ctx)
	case err != nil:
		return t.finish(ctx, nil, err)
	}
	return t.finish(ctx, []*document{decode(raw)}, nil)
}

func (r claimRound) claimBatch(ctx context.Context, candidates []dispatch.Candidate) ([]*Claim, error) {
	t := r.newTry(candidates...)
	var statements []mongo.WriteModel
	for variant, candidates := range seq.GroupBy(candidates, r.variantFor) {
		conditions, update := r.write(variant, t.token)
		statements = append(statements, r.db.UpdatesTogether(addressesOf(candidates), conditions, update)...)
	}
	var matched int
	err := r.withoutWaiting(ctx, candidates, r.db.TransactionPays(len(candidates)), func(ctx context.Context) (err error) {
		matched, err = r.db.WriteAll(ctx, statements)
		return err
	})
	switch {
	case db.Aborted(err), err == nil && matched == 0:
		return nil, nil
	case db.RefusedByIndex(err): // a busy target stops the write, which may have claimed others first
	case errors.Is(err, db.ErrHeldUp):
		return t.salvage(ctx)
	case err != nil:
		return t.finish(ctx, nil, err)
	}
	won, err := r.loadAll(ctx, schema.ByID, r.claimedWith(t.token, candidates), options.Find())
	return t.finish(ctx, won, err)
}

func addressesOf(candidates []dispatch.Candidate) []db.Address {
	return seq.Map(candidates, func(c dispatch.Candidate) db.Address { return c.Address })
}

// salvage returns what a write that was held up had claimed by then. A second write brings those
// claims to a majority, and marks them: any that the first goes on to make are orphans.
func (t try) salvage(ctx context.Context) (_ []*Claim, err error) {
	var won []*document
	mark := bson.M{"beat": beat()}
	_, err = t.db.WriteAll(ctx, t.db.Updates(addressesOf(t.candidates), underToken(t.token), bson.M{"$set": mark}))
	if err == nil {
		won, err = t.loadAll(ctx, schema.ByID, expr.Merge(t.claimedWith(t.token, t.candidates), mark), options.Find())
	}
	claims, err := t.finish(ctx, won, err)
	rest := slices.DeleteFunc(slices.Clone(t.candidates), func(c dispatch.Candidate) bool {
		return slices.ContainsFunc(won, func(d *document) bool { return d.ID == c.ID })
	})
	if err == nil && len(rest) > 0 {
		t.releaseOrphanedClaims(t.req, t.token, rest...)
	}
	return claims, err
}

// finish makes claims of the documents that were won. After an error it releases whatever may have been.
func (t try) finish(ctx context.Context, won []*document, err error) ([]*Claim, error) {
	if err == nil && slices.ContainsFunc(won, func(d *document) bool { return !d.Journal.IsZero() }) {
		err = db.ForEachParallel(won, func(i int, d *document) (err error) {
			won[i], err = t.withJournal(ctx, d)
			return err
		})
	}
	if err != nil {
		t.releaseOrphanedClaims(t.req, t.token, t.candidates...)
		return nil, err
	}
	slices.SortStableFunc(won, func(a, b *document) int { return cmp.Or(b.Priority-a.Priority, a.RunAt.Compare(b.RunAt)) })
	claims := make([]*Claim, 0, len(won))
	for _, d := range won {
		if c := t.claimOrQuarantine(ctx, d, t.token, t.sentAt); c != nil {
			claims = append(claims, c)
		}
	}
	return claims, nil
}

// claimedWith matches those of candidates that a write with this token has claimed.
func (s *Store) claimedWith(token string, candidates []dispatch.Candidate) bson.M {
	return expr.Merge(underToken(token), s.db.AnyOf(addressesOf(candidates)))
}

// claimOrQuarantine makes a Claim of a document that was just claimed. It returns nil if that must not spin.
func (s *Store) claimOrQuarantine(ctx context.Context, d *document, token string, sentAt time.Time) *Claim {
	switch {
	case d.Damage != "":
		_ = s.quarantine(ctx, d, Processing, underToken(token)) // if this fails, the sweep does it
		return nil
	case d.Token != token: // it was read again for its journal, and the claim had been lost by then
		return nil
	case len(d.StepsBegun) > 0: // schema version 1 knows no steps, and has put it back where it should have led to a review
		_, _ = s.Release(ctx, d.claim(sentAt), "found at the next claim") // if this fails, a reclaim does the same
		return nil
	}
	return d.claim(sentAt)
}
