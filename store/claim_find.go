package store

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// FindClaimUpTo is [Store.FindClaim], but leaves out the Payload, Output and Log of a signal that is
// larger than maxBytes. Renewing or ending the claim needs none of them. It reports whether
// it has read the whole signal: one with a checkpoint or steps has more.
func (s *Store) FindClaimUpTo(ctx context.Context, id, token string, maxBytes int) (c *Claim, whole bool, err error) {
	ifSmall := func(field string) bson.M {
		return expr.If(bson.M{"$lte": bson.A{"$size", maxBytes}}, field, "$$REMOVE")
	}
	found, err := db.Aggregate[bson.Raw](ctx, s.db, s.db.Signals, options.Aggregate().SetHint(schema.ByID),
		bson.M{"$match": undeleted(bson.M{"_id": id})},
		bson.M{"$set": bson.M{"size": bson.M{"$bsonSize": "$$ROOT"}}},
		bson.M{"$set": bson.M{"payload": ifSmall("$payload"), "output": ifSmall("$output"), "log": ifSmall("$log")}})
	if err == nil && len(found) == 0 {
		err = ErrNotFound
	}
	if err != nil {
		return nil, false, wrap("find the claim", err)
	}
	d, size := decode(found[0]), int(found[0].Lookup("size").AsInt64())
	c, err = d.claimWith(token, size)
	return c, err == nil && size <= maxBytes && d.Journal.IsZero(), err
}

// claimWith rebuilds the claim that has this token, if it is valid or its worker has ended it.
func (d *document) claimWith(token string, bytes int) (*Claim, error) {
	c := &Claim{Signal: d.Signal, Token: token, at: d.address(), fence: d.Fence, bytes: bytes}
	if token != "" && d.isUnder(c) {
		return c, nil
	}
	r, hasReceipt := d.receiptOf(c)
	endedByWorker := d.completedBy(c) || hasReceipt && r.Outcome != OutcomeReclaimed
	if token == "" || !endedByWorker {
		return nil, ErrClaimLost
	}
	c.counted.Store(true)
	return c, nil
}
