package store

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"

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
	// ClaimUnconfirmed comes only with an error. The claim may still stand, but do not count it as renewed.
	ClaimUnconfirmed
)

// Heartbeat renews any number of claims, usually with one write and one read, and returns
// their standings in order. It returns them with an error too: a signal that is locked, or
// whose shard is down, is [ClaimUnconfirmed], and keeps no other from being renewed.
func (s *Store) Heartbeat(ctx context.Context, claims ...*Claim) ([]Standing, error) {
	if len(claims) == 0 {
		return nil, nil
	}
	var mu sync.Mutex
	learned := make(map[*Claim]Standing, len(claims))
	err := s.isolating(ctx, claims, func(ctx context.Context, part []*Claim) error {
		standings, err := s.renew(ctx, part)
		mu.Lock()
		defer mu.Unlock()
		for i, standing := range standings {
			learned[part[i]] = standing
		}
		return err
	})
	return seq.Map(claims, func(c *Claim) Standing {
		if standing, ok := learned[c]; ok {
			return standing
		}
		return ClaimUnconfirmed
	}), wrap("heartbeat", err)
}

func (s *Store) renew(ctx context.Context, claims []*Claim) ([]Standing, error) {
	renewal := bson.M{"$currentDate": bson.M{"claimedAt": true}, "$set": bson.M{"beat": beat()}}
	if _, err := s.db.WriteAll(ctx, underClaims(s.db.Updates, claims, nil, renewal)); err != nil {
		return nil, err
	}
	// A token is never used twice, so a claim that is valid now was valid for the write.
	standings, err := s.standings(ctx, s.db.Signals, claims)
	if !slices.Contains(standings, ClaimCompleted) {
		return standings, err
	}
	// A completion that came after the write can still be rolled back, and its claim would then need its heartbeats.
	confirmed, err := s.standings(ctx, s.db.Confirmed(schema.Signals), claims)
	for i, standing := range standings {
		switch {
		case standing != ClaimCompleted:
		case err != nil:
			standings[i] = ClaimUnconfirmed
		case confirmed[i] != ClaimCompleted:
			standings[i] = ClaimHeld
		}
	}
	return standings, err
}

// standings reads what has become of each claim.
func (s *Store) standings(ctx context.Context, from *mongo.Collection, claims []*Claim) ([]Standing, error) {
	addresses := seq.Map(claims, func(c *Claim) db.Address { return c.at })
	raws, err := db.Find[bson.Raw](ctx, s.db, from, s.db.AnyOf(addresses), db.Project("token", "phase", "cancelRequested").SetHint(schema.ByID))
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
func underClaims(updates updatesFunc, claims []*Claim, conditions, update bson.M) (statements []mongo.WriteModel) {
	for token, claims := range seq.GroupBy(claims, func(c *Claim) string { return c.Token }) {
		addresses := seq.Map(claims, func(c *Claim) db.Address { return c.at })
		statements = append(statements, updates(addresses, expr.Merge(underToken(token), conditions), update)...)
	}
	return statements
}

// An updatesFunc is [db.DB.Updates] or [db.DB.UpdatesTogether].
type updatesFunc func(addresses []db.Address, conditions, update bson.M) []mongo.WriteModel
