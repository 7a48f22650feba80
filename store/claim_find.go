package store

import (
	"context"
	"errors"
	"math"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// FindClaim rebuilds a Claim from its signal's id and its token, for a process
// other than the one that made it. A claim that its worker has ended is still
// found, so that the ending can be repeated. Its signal has no Checkpoint or Steps.
func (s *Store) FindClaim(ctx context.Context, id, token string) (*Claim, error) {
	c, _, err := s.FindClaimUpTo(ctx, id, token, math.MaxInt32)
	return c, err
}

// FindClaimUpTo is [Store.FindClaim], but leaves out the Payload, Output and Log of a signal that is
// larger than maxBytes. Renewing or ending the claim needs none of them. It reports whether
// it has read the whole signal: one with a checkpoint or steps has more.
func (s *Store) FindClaimUpTo(ctx context.Context, id, token string, maxBytes int) (c *Claim, whole bool, err error) {
	d, size, err := s.loadUpTo(ctx, s.db.Signals, id, maxBytes)
	if err != nil {
		return nil, false, wrap("find the claim", err)
	}
	c, err = d.claimWith(token, size)
	if err == nil && !d.isUnder(c) {
		return s.findEndedClaim(ctx, id, token, maxBytes)
	}
	return c, err == nil && size <= maxBytes && d.Journal.IsZero(), err
}

// findEndedClaim reads the signal again, as a majority has it. It may be a later claim's by now. If the ending
// were rolled back, the token would match again, and its writes would store that claim's fence and worker.
func (s *Store) findEndedClaim(ctx context.Context, id, token string, maxBytes int) (c *Claim, whole bool, err error) {
	d, size, err := s.loadUpTo(ctx, s.db.Confirmed(schema.Signals), id, maxBytes)
	if err == nil {
		c, err = d.claimWith(token, size)
	}
	if errors.Is(err, ErrClaimLost) || errors.Is(err, ErrNotFound) { // a new primary's view of the majority lags
		err = errUnconfirmed
	}
	if err != nil {
		return nil, false, wrap("find the claim", err)
	}
	c.counted.Store(true) // by the request that wrote the ending
	return c, size <= maxBytes && d.Journal.IsZero(), nil
}

// loadUpTo reads a signal, without its bulky fields if its size is over maxBytes.
func (s *Store) loadUpTo(ctx context.Context, from *mongo.Collection, id string, maxBytes int) (_ *document, size int, err error) {
	ifSmall := func(field string) bson.M {
		return expr.If(bson.M{"$lte": bson.A{"$size", maxBytes}}, field, "$$REMOVE")
	}
	found, err := db.Aggregate[bson.Raw](ctx, s.db, from, options.Aggregate().SetHint(schema.ByID),
		bson.M{"$match": undeleted(bson.M{"_id": id})},
		bson.M{"$set": bson.M{"size": bson.M{"$bsonSize": "$$ROOT"}}},
		bson.M{"$set": bson.M{"payload": ifSmall("$payload"), "output": ifSmall("$output"), "log": ifSmall("$log")}})
	if err == nil && len(found) == 0 {
		err = ErrNotFound
	}
	if err != nil {
		return nil, 0, err
	}
	return decode(found[0]), int(found[0].Lookup("size").AsInt64()), nil
}

// claimWith rebuilds the claim that has this token, if it is valid or its worker has ended it.
func (d *document) claimWith(token string, bytes int) (*Claim, error) {
	c := &Claim{Signal: d.Signal, Token: token, at: d.address(), fence: d.Fence, bytes: bytes, found: true}
	if token == "" || !d.isUnder(c) && !d.endedBy(c) {
		return nil, ErrClaimLost
	}
	return c, nil
}
