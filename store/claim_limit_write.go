package store

import (
	"context"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/dispatch"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// Every claim under limits is a transaction that begins by writing its queue's document. So they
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
	t := r.newTry(candidates...)
	var won []dispatch.Candidate
	var reachedSignals, committing bool
	err := r.db.Atomically(ctx, func(ctx context.Context) error {
		q, err := r.lockQuota(ctx, r.req.Queue)
		if err != nil {
			return err
		}
		reachedSignals = true
		won, err = t.claimAdmitted(ctx, q)
		if err != nil {
			return err
		}
		reachedSignals = false
		err = q.charge(ctx, won)
		committing = err == nil
		return err
	})
	switch {
	case errors.Is(err, errNoneWon), db.RefusedByIndex(err): // the index refuses a busy target
		return nil, nil
	case db.Conflicted(err):
		r.db.SuspectAbandonedTransactions()
		if !reachedSignals {
			return nil, errQueueBusy
		}
		if len(candidates) == 1 {
			r.Locks.Met(candidates[0])
		}
		return nil, errSignalLocked
	case db.Aborted(err) && !r.oneByOne: // as when a chunk has moved; a later round reports what lasts
		return nil, nil
	case err != nil && (!committing || db.Aborted(err)):
		return nil, err
	case err != nil:
		return t.finish(ctx, nil, err)
	}
	t.candidates = won
	claimed, err := r.loadAll(ctx, schema.ByID, r.claimedWith(t.token, won), options.Find())
	return t.finish(ctx, claimed, err)
}

// lockQuota writes the queue's document, which also tells the server's time.
func (s *Store) lockQuota(ctx context.Context, queue string) (*quota, error) {
	var policy queuePolicy
	err := s.db.Collection(schema.Queues).FindOneAndUpdate(ctx, bson.M{"_id": queue, "paused": bson.M{"$ne": true}},
		bson.M{"$set": bson.M{"beat": beat()}, "$currentDate": bson.M{"claimAt": true}},
		options.FindOneAndUpdate().SetReturnDocument(options.After)).Decode(&policy)
	if errors.Is(err, mongo.ErrNoDocuments) {
		err = errNoneWon
	}
	if err != nil {
		return nil, err
	}
	return s.quotaAt(ctx, policy, policy.ClaimAt)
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
		update["$set"] = expr.Merge(update["$set"].(bson.M), bson.M{"claimedAt": q.now})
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
