package store

import (
	"cmp"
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
// It returns the signal as it now stands, or [ErrClaimLost]. If the signal has expired, or
// is at most once and was asked to cancel, the first call ends the claim instead and
// returns [ErrCancelled].
func (s *Store) Acknowledge(ctx context.Context, c *Claim, timeout time.Duration) (Signal, error) {
	if err := checkAckTimeout("timeout", timeout); err != nil {
		return Signal{}, err
	}
	for range maxRounds {
		var signal Signal
		err := s.writeAlone(ctx, func() (err error) {
			signal, err = s.writeAcknowledgement(ctx, c, timeout)
			return err
		})
		if errors.Is(err, mongo.ErrNoDocuments) {
			err = s.whyNotAcknowledged(ctx, c)
		}
		if !errors.Is(err, errKeepsChanging) {
			return signal, wrap("acknowledge", err)
		}
	}
	return Signal{}, wrap("acknowledge", errKeepsChanging)
}

func (s *Store) writeAcknowledgement(ctx context.Context, c *Claim, timeout time.Duration) (Signal, error) {
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	hasBegun := expr.Or("$acknowledged", c.Signal.Acknowledged && !c.found) // they differ if a crash has lost the first acknowledgement
	mayBegin := expr.Or(hasBegun, expr.Not(expr.Or(expr.And("$cancelRequested", "$atMostOnce"), overdue())))
	conditions := expr.Merge(underToken(c.Token), bson.M{"$expr": mayBegin})
	raw, err := s.db.Signals.FindOneAndUpdate(ctx, c.at.Where(conditions), []bson.M{{"$set": bson.M{
		"attempt":      bson.M{"$add": bson.A{"$attempt", expr.If("$acknowledged", 0, 1)}},
		"startedAt":    expr.If("$acknowledged", "$startedAt", "$$NOW"),
		"acknowledged": true,
		"claimedAt":    bson.M{"$max": bson.A{"$claimedAt", "$$NOW"}}, // through a mongos, that is its host's clock
		"timeout":      bson.M{"$max": bson.A{"$timeout", expr.FromNow(timeout)}},
		"beat":         beat(),
	}}}, options.FindOneAndUpdate().SetHint(schema.ByID).SetReturnDocument(options.After).SetProjection(bulkyFields)).Raw()
	if err != nil {
		return Signal{}, err
	}
	d := decode(raw)
	d.Payload, d.Log = c.Signal.Payload, c.Signal.Log
	if !d.Journal.IsZero() {
		c.notesMu.Lock()
		defer c.notesMu.Unlock()
		n, err := s.notesOf(ctx, c)
		if err != nil {
			return Signal{}, err
		}
		d.Checkpoint, d.Steps = n.checkpoint, n.steps
	}
	return d.Signal, nil
}

// whyNotAcknowledged explains an acknowledgement that matched nothing, and ends the claim if it still stands.
func (s *Store) whyNotAcknowledged(ctx context.Context, c *Claim) error {
	d, err := s.reload(ctx, c)
	switch {
	case err != nil:
		return err
	case d.Phase == Cancelled && d.Fence == c.Signal.Fence && !d.Acknowledged:
		return ErrCancelled
	case !d.isUnder(c):
		return ErrClaimLost
	case d.Damage != "":
		return cmp.Or(s.quarantine(ctx, d, Processing, underToken(c.Token)), ErrClaimLost)
	case d.CancelRequested && d.AtMostOnce: // once acknowledged, it could only go to review
		_, err = s.Release(ctx, d.claim(c.SentAt), "the signal was cancelled before its spin began")
		return cmp.Or(err, ErrCancelled)
	}
	expired, err := s.expire(ctx, d)
	if expired {
		return ErrCancelled
	}
	return cmp.Or(err, errKeepsChanging)
}
