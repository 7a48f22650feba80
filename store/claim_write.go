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
	req           ClaimRequest
	noTransaction bool
}

func (r claimRound) claim(ctx context.Context) ([]*Claim, error) {
	if err := r.requireIndexesFor(ctx, r.Candidates); err != nil {
		return nil, err
	}
	if len(r.Candidates) >= defaults.MinBatch && r.req.Batch >= defaults.MinBatch {
		return r.claimBatch(ctx)
	}
	claims := make([]*Claim, len(r.Candidates))
	err := db.ForEachParallel(r.Candidates, func(i int, candidate dispatch.Candidate) (err error) {
		claims[i], err = r.claimOne(ctx, candidate)
		return err
	})
	return slices.DeleteFunc(claims, func(c *Claim) bool { return c == nil }), err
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

// claimOne returns nil if the race for the candidate was lost.
func (r claimRound) claimOne(ctx context.Context, candidate dispatch.Candidate) (*Claim, error) {
	token, sentAt := rand.Text(), time.Now()
	conditions, update := r.write(r.variantFor(candidate), token)
	command, done := r.db.WithDeadline(ctx)
	defer done()
	raw, err := r.db.Signals.FindOneAndUpdate(command, candidate.Where(conditions), update,
		options.FindOneAndUpdate().SetHint(schema.ByID).SetReturnDocument(options.After)).Raw()
	switch {
	case errors.Is(err, mongo.ErrNoDocuments):
		return nil, nil
	case db.RefusedByIndex(err):
		r.MetBusyTarget()
		return nil, nil
	}
	var won *document
	if err == nil {
		won, err = r.withJournal(ctx, decode(raw))
	}
	if err != nil {
		r.releaseOrphanedClaims(r.req, token, candidate)
		return nil, err
	}
	return r.claimOrQuarantine(ctx, won, token, sentAt), nil
}

func (r claimRound) claimBatch(ctx context.Context) ([]*Claim, error) {
	token, sentAt := rand.Text(), time.Now()
	var statements []mongo.WriteModel
	for variant, candidates := range seq.GroupBy(r.Candidates, r.variantFor) {
		conditions, update := r.write(variant, token)
		addresses := seq.Map(candidates, func(c dispatch.Candidate) db.Address { return c.Address })
		statements = append(statements, r.db.Updates(addresses, conditions, update)...)
	}
	var matched int
	var err error
	if r.noTransaction {
		matched, err = r.db.WriteAll(ctx, statements)
	} else {
		matched, err = r.db.WriteInTransaction(ctx, statements, len(r.Candidates))
	}
	if db.Aborted(err) || err == nil && matched == 0 {
		return nil, nil
	}
	if db.RefusedByIndex(err) { // a busy target stops the write, which may have claimed others first
		r.MetBusyTarget()
		err = nil
	}
	var won []*document
	if err == nil {
		won, err = r.loadAll(ctx, schema.ByID, claimedWith(token, r.Candidates), options.Find())
	}
	if err == nil && slices.ContainsFunc(won, func(d *document) bool { return !d.Journal.IsZero() }) {
		err = db.ForEachParallel(won, func(i int, d *document) (err error) {
			won[i], err = r.withJournal(ctx, d)
			return err
		})
	}
	if err != nil {
		r.releaseOrphanedClaims(r.req, token, r.Candidates...)
		return nil, err
	}
	slices.SortStableFunc(won, func(a, b *document) int { return cmp.Or(b.Priority-a.Priority, a.RunAt.Compare(b.RunAt)) })
	claims := make([]*Claim, 0, len(won))
	for _, d := range won {
		if c := r.claimOrQuarantine(ctx, d, token, sentAt); c != nil {
			claims = append(claims, c)
		}
	}
	return claims, nil
}

// claimedWith matches those of candidates that a write with this token has claimed.
func claimedWith(token string, candidates []dispatch.Candidate) bson.M {
	return expr.Merge(underToken(token), bson.M{"_id": expr.In(seq.Map(candidates, func(c dispatch.Candidate) string { return c.ID }))})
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
