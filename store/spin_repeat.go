package store

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
)

// reload reads a claim's signal, to learn why a write matched nothing. What it
// finds can be rolled back, so report no success from it without [Store.confirmEnding].
func (s *Store) reload(ctx context.Context, c *Claim) (*document, error) {
	found, err := s.loadAll(ctx, schema.ByID, c.at.Where(nil), withoutPayload().SetLimit(1))
	if err != nil || len(found) == 0 {
		return nil, cmp.Or(err, ErrClaimLost)
	}
	return found[0], nil
}

func (d *document) receiptOf(c *Claim) (receipt, bool) {
	i := slices.IndexFunc(d.Receipts, func(r receipt) bool { return r.Token == c.Token })
	if i < 0 {
		return receipt{}, false
	}
	return d.Receipts[i], true
}

// confirmEnding returns nil once a majority has the ending that an earlier try under c has written.
func (s *Store) confirmEnding(ctx context.Context, c *Claim) error {
	ctx = db.WithoutSession(ctx)
	ended := func(raw bson.Raw) bool { return decode(raw).endedBy(c) }
	raws, err := db.Find[bson.Raw](ctx, s.db, s.db.Confirmed(schema.Signals), c.at.Where(nil), withoutPayload().SetHint(schema.ByID))
	if err == nil && !slices.ContainsFunc(raws, ended) {
		raws, err = s.db.ReadSettled(ctx, c.at.Where(nil), withoutPayload())
	}
	if err == nil && !slices.ContainsFunc(raws, ended) {
		return errUnconfirmed
	}
	return err
}

// alreadyCompleted is the error for a transaction that sees c's completion.
func (s *Store) alreadyCompleted(ctx context.Context, c *Claim) error {
	err := s.confirmEnding(ctx, c)
	if errors.Is(err, errUnconfirmed) {
		// The completion is this transaction's own, unless an election has undone it, and then the transaction is over too.
		_, err = s.reload(ctx, c)
	}
	return cmp.Or(err, ErrAlreadyCompleted)
}

// endedBy reports whether c's own worker has ended it.
func (d *document) endedBy(c *Claim) bool {
	r, hasReceipt := d.receiptOf(c)
	return d.completedBy(c) || hasReceipt && r.Outcome != OutcomeReclaimed
}
