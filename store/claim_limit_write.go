package store

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/dispatch"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// Every claim under limits is a transaction that, before it counts, writes its queue's document. So they
// come one after another, and each counts the claims and the starts of all that came before. An
// ending needs no part in that: one that is missed only makes the count too high for a moment.

var (
	// errQueueBusy means that another transaction has the queue's document.
	errQueueBusy = errors.New("another claim on the queue is under way")
	// errSignalLocked means that another write has one of the candidates.
	errSignalLocked = errors.New("a signal is locked")
	// errNoneWon aborts a transaction that has nothing to commit.
	errNoneWon = errors.New("no signal was claimed")
)

// claimCounted claims as many of the candidates as the queue's limits allow.
func (r claimRound) claimCounted(ctx context.Context) ([]*Claim, error) {
	candidates := r.Candidates
	if len(candidates) == 0 {
		return nil, nil
	}
	// One that may still be locked would cost the batch its transaction, so it goes alone.
	if i := slices.IndexFunc(candidates, func(c dispatch.Candidate) bool { return c.WasLocked }); i >= 0 {
		candidates = candidates[:max(i, 1)]
	}
	if err := r.requireIndexes(ctx, false); err != nil {
		return nil, err
	}
	claims, err := r.newTry(candidates...).claimUnder(ctx, try.lockQueue)
	if errors.Is(err, errSignalLocked) {
		claims, err = r.newTry(candidates...).claimUnder(ctx, try.lockSignalsThenQueue)
	}
	if errors.Is(err, errSignalLocked) && len(candidates) == 1 {
		r.Locks.Met(candidates[0])
	}
	return claims, err
}

// claimUnder is one transaction, which lock begins.
func (t try) claimUnder(ctx context.Context, lock func(try, context.Context) (*quota, error)) ([]*Claim, error) {
	var won []dispatch.Candidate
	committing := false
	err := t.db.Atomically(ctx, func(ctx context.Context) error {
		q, err := lock(t, ctx)
		if err != nil {
			return err
		}
		won, err = t.claimAdmitted(ctx, q)
		if err != nil {
			return blameSignal(err)
		}
		err = q.charge(ctx, won)
		committing = err == nil
		return err
	})
	switch {
	case errors.Is(err, errNoneWon), db.RefusedByIndex(err): // the index refuses a busy target
		return nil, nil
	case errors.Is(err, errSignalLocked):
		t.db.SuspectAbandonedTransactions()
		return nil, err
	case db.Conflicted(err):
		t.db.SuspectAbandonedTransactions()
		return nil, errQueueBusy
	case db.Aborted(err) && !t.oneByOne: // as when a chunk has moved; a later round reports what lasts
		return nil, nil
	case err != nil && (!committing || db.Aborted(err)):
		return nil, err
	case err != nil: // the commit's outcome is unknown
		return t.finish(ctx, nil, err)
	}
	t.candidates = won
	claimed, err := t.loadAll(ctx, schema.ByID, t.claimedWith(t.token, won), options.Find())
	return t.finish(ctx, claimed, err)
}

// blameSignal is for the error of a write to signals. It turns a conflict into errSignalLocked.
func blameSignal(err error) error {
	if db.Conflicted(err) {
		return errSignalLocked
	}
	return err
}

// lockQueue is the usual beginning, at which a rival's claim is met before any work is done.
func (t try) lockQueue(ctx context.Context) (*quota, error) {
	return t.lockQuota(ctx, t.req.Queue, nil)
}

// lockSignalsThenQueue is for signals in a storm of duplicates, which a transaction can write only with its first command.
//
// Each shard shows a transaction what it had when that first came to it. A rival that committed between the two
// writes could thus go uncounted, and cause no conflict. So the queue's document must be as it was before both.
func (t try) lockSignalsThenQueue(ctx context.Context) (*quota, error) {
	before, err := t.policyOf(db.WithoutSession(ctx), t.req.Queue)
	if err != nil {
		return nil, err
	}
	touch := t.db.UpdatesTogether(addressesOf(t.candidates), claiming.matching(nil), bson.M{"$set": bson.M{"beat": beat()}})
	if _, err := t.db.WriteInOrder(ctx, touch); err != nil {
		return nil, blameSignal(err)
	}
	return t.lockQuota(ctx, t.req.Queue, bson.M{"beat": before.Beat})
}

// lockQuota writes the queue's document, if that meets conditions and is not paused.
func (s *Store) lockQuota(ctx context.Context, queue string, conditions bson.M) (*quota, error) {
	var policy queuePolicy
	err := s.db.Collection(schema.Queues).FindOneAndUpdate(ctx, expr.Merge(conditions, bson.M{"_id": queue, "paused": bson.M{"$ne": true}}),
		bson.M{"$set": bson.M{"beat": beat()}, "$currentDate": bson.M{"claimAt": true}},
		options.FindOneAndUpdate().SetReturnDocument(options.After).SetProjection(policyAt("$claimAt"))).Decode(&policy)
	if errors.Is(err, mongo.ErrNoDocuments) {
		err = errNoneWon
	}
	if err != nil {
		return nil, err
	}
	return s.quotaAt(ctx, policy, s.db.At(time.Now()))
}

// claimAdmitted claims those of the candidates that q admits, and returns at least one or an error.
func (t try) claimAdmitted(ctx context.Context, q *quota) ([]dispatch.Candidate, error) {
	admitted, err := q.admit(ctx, t.candidates)
	if err != nil {
		return nil, err
	}
	var statements []mongo.WriteModel
	for variant, candidates := range seq.GroupBy(admitted, t.variantFor) {
		conditions, update := t.write(variant, t.token)
		// The time by which the rate counts a start is the one that the signal shows.
		delete(update, "$currentDate")
		update["$set"] = expr.Merge(update["$set"].(bson.M), bson.M{"claimedAt": q.policy.RateClock})
		statements = append(statements, t.db.UpdatesTogether(addressesOf(candidates), conditions, update)...)
	}
	matched := 0
	if len(statements) > 0 {
		matched, err = t.db.WriteInOrder(ctx, statements)
	}
	switch {
	case err != nil:
		return nil, err
	case matched == 0:
		return nil, errNoneWon
	case matched == len(admitted):
		return admitted, nil
	}
	won, err := t.db.ReadAll(ctx, schema.ByID, t.claimedWith(t.token, admitted), db.Project("_id"))
	return slices.DeleteFunc(admitted, func(c dispatch.Candidate) bool {
		return !slices.ContainsFunc(won, func(raw bson.Raw) bool { return db.StringAt(raw, "_id") == c.ID })
	}), err
}

// charge counts the starts of won against the rates.
func (q *quota) charge(ctx context.Context, won []dispatch.Candidate) error {
	if !q.queue.rate.IsZero() {
		_, err := q.s.db.Collection(schema.Queues).UpdateByID(ctx, q.policy.Queue, bson.M{"$set": bson.M{"bucket": q.queue.after(len(won))}})
		if err != nil {
			return err
		}
	}
	var statements []mongo.WriteModel
	for name, started := range seq.GroupBy(won, func(c dispatch.Candidate) string { return c.Group }) {
		if group := q.groups[name]; !group.rate.IsZero() {
			b := group.after(len(started))
			statements = append(statements, mongo.NewUpdateOneModel().SetFilter(bson.M{"_id": groupKey(q.policy.Queue, name)}).SetUpsert(true).
				SetUpdate(bson.M{"$set": bson.M{"bucket": b}, "$max": bson.M{"expireAt": b.At.Add(group.rate.timeFor(b.Level) + db.ClockTolerance)}}))
		}
	}
	if len(statements) == 0 {
		return nil
	}
	_, err := q.s.db.Collection(schema.Groups).BulkWrite(ctx, statements)
	return err
}
