package store

import (
	"context"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// Acknowledge says that the spin begins now. The first call spends an attempt.
// Each call also counts as a heartbeat, and protects the claim for timeout (24 h
// at most) even if no more heartbeats come; a timeout never moves earlier.
//
// It returns the signal as it now stands, or [ErrClaimLost].
func (s *Store) Acknowledge(ctx context.Context, c *Claim, timeout time.Duration) (Signal, error) {
	if err := checkAckTimeout("timeout", timeout); err != nil {
		return Signal{}, err
	}
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	raw, err := s.db.Signals.FindOneAndUpdate(ctx, c.at.Where(underToken(c.Token)), []bson.M{{"$set": bson.M{
		"attempt":      bson.M{"$add": bson.A{"$attempt", bson.M{"$cond": bson.A{"$acknowledged", 0, 1}}}},
		"acknowledged": true,
		"claimedAt":    "$$NOW",
		"timeout":      bson.M{"$max": bson.A{"$timeout", expr.FromNow(timeout)}},
		"beat":         beat(),
	}}}, options.FindOneAndUpdate().SetHint(schema.ByID).SetReturnDocument(options.After).SetProjection(bson.M{"payload": 0})).Raw()
	if errors.Is(err, mongo.ErrNoDocuments) {
		err = ErrClaimLost
	}
	if err != nil {
		return Signal{}, wrap("acknowledge", err)
	}
	signal := decode(raw).Signal
	signal.Payload = c.Signal.Payload
	return signal, nil
}
