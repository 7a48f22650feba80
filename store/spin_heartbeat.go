package store

import (
	"context"
	"math/rand/v2"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A Standing is what a heartbeat learned about a claim.
type Standing int

const (
	// ClaimLost means that the claim was reclaimed, failed or released. Stop the spin.
	ClaimLost Standing = iota
	// ClaimHeld means that the claim was renewed.
	ClaimHeld
	// ClaimCancelRequested means that it was renewed, and that an operator asks the spin to stop.
	ClaimCancelRequested
	// ClaimCompleted means that this claim has completed its signal, and needs no more heartbeats.
	ClaimCompleted
)

// Heartbeat renews any number of claims with one write and one read, and
// returns their standings in order. After an error, count none as renewed.
func (s *Store) Heartbeat(ctx context.Context, claims ...*Claim) ([]Standing, error) {
	if len(claims) == 0 {
		return nil, nil
	}
	renew := bson.M{"$currentDate": bson.M{"claimedAt": true}, "$set": bson.M{"beat": beat()}}
	if _, err := s.db.WriteAll(ctx, s.underClaims(claims, nil, renew)); err != nil {
		return nil, wrap("heartbeat", err)
	}

	// A token is never used twice, so a claim that is valid now was valid for the write.
	standings, err := s.standings(ctx, claims)
	return standings, wrap("read the heartbeat's result", err)
}

// standings reads what has become of each claim.
func (s *Store) standings(ctx context.Context, claims []*Claim) ([]Standing, error) {
	ids := seq.Map(claims, func(c *Claim) string { return c.at.ID })
	raws, err := s.db.ReadAll(ctx, schema.ByID, bson.M{"_id": expr.In(ids)}, db.Project("token", "phase", "cancelRequested"))
	if err != nil {
		return nil, err
	}
	type pair struct{ id, token string }
	standings := make(map[pair]Standing, len(raws))
	for _, raw := range raws {
		key := pair{db.StringAt(raw, "_id"), db.StringAt(raw, "token")}
		cancelRequested, _ := raw.Lookup("cancelRequested").BooleanOK()
		switch phase := Phase(db.StringAt(raw, "phase")); {
		case phase == Completed:
			standings[key] = ClaimCompleted
		case phase == Processing && cancelRequested:
			standings[key] = ClaimCancelRequested
		case phase == Processing:
			standings[key] = ClaimHeld
		}
	}
	return seq.Map(claims, func(c *Claim) Standing { return standings[pair{c.at.ID, c.Token}] }), nil
}

// beat returns a value to set, so that a renewal always changes its document: a
// deposed primary can confirm a write that changes nothing. An increment would do
// that too, but it can fail on a damaged document and stop the whole heartbeat.
func beat() int64 { return rand.Int64() }

// underClaims returns the statements that update the signals of claims, each
// only if its claim is still valid and meets conditions. Claims made in one batch share
// a token, and so a statement.
func (s *Store) underClaims(claims []*Claim, conditions, update bson.M) (statements []mongo.WriteModel) {
	for token, claims := range seq.GroupBy(claims, func(c *Claim) string { return c.Token }) {
		addresses := seq.Map(claims, func(c *Claim) db.Address { return c.at })
		statements = append(statements, s.db.Updates(addresses, expr.Merge(underToken(token), conditions), update)...)
	}
	return statements
}
