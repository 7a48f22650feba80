package store

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/store/internal/db"
)

// CompleteWithLasts is as long as [Store.CompleteWith] can keep its signal locked, on a
// server with the default limit of a minute on a transaction.
const CompleteWithLasts = retryTransactionsFor + 90*time.Second

const retryTransactionsFor = 30 * time.Second

// CompleteWith runs work and completes the claim in one transaction on [Config.Client], so that
// both are stored or neither is. Work makes its writes with the context that it is given.
// After a transient error the transaction starts again, for 30 s, so work may run several times.
//
// It writes to the signal before work begins. Duplicates and heartbeats thus wait for the
// transaction, and cannot abort it. So first acknowledge for [CompleteWithLasts].
func (s *Store) CompleteWith(ctx context.Context, c *Claim, work func(ctx context.Context) error) error {
	if _, nested := db.Join(ctx); nested {
		return invalid("ctx", "has a transaction already, and this call makes its own")
	}
	switch {
	case s.cfg.Client == nil:
		return invalid("Client", "must be set in the store's Config, for work to share a transaction with its completion")
	case s.db.Standalone():
		return needsTransactions("work")
	}
	followUps := len(c.followUps.list())
	err := s.db.InCallersTransaction(ctx, retryTransactionsFor, func(ctx context.Context) error {
		c.followUps.keepOnly(followUps) // work may have added some in an earlier try
		if err := s.lockSignal(ctx, c); err != nil {
			return wrap("complete", err)
		}
		if err := work(ctx); err != nil {
			return err
		}
		return s.Complete(ctx, c)
	})
	if err == nil {
		s.afterTransition(context.WithoutCancel(ctx), completing, subject{c.known(), c})
	}
	return err
}

// lockSignal writes to the claim's signal in the transaction of ctx.
func (s *Store) lockSignal(ctx context.Context, c *Claim) error {
	ctx, _ = db.Join(ctx)
	locked, err := s.db.UpdateOne(ctx, c.at.Where(underToken(c.Token)), bson.M{"$set": bson.M{"beat": beat()}})
	if locked || err != nil {
		return err
	}
	d, err := s.reload(ctx, c)
	switch {
	case err != nil:
		return err
	case d.completedBy(c):
		return s.alreadyCompleted(ctx, c)
	}
	return ErrClaimLost
}
