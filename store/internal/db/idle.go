package db

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
)

const (
	// slowAfter is how long a command may take before the DB looks for a
	// transaction in its way.
	slowAfter = 700 * time.Millisecond
	// abandonedAfter is far longer than any store leaves a transaction idle.
	abandonedAfter = 500 * time.Millisecond
)

// suspectIdleTransactions runs abortIdleTransactions in the background, one search at a time.
func (d *DB) suspectIdleTransactions() {
	if !d.abortingIdle.CompareAndSwap(false, true) {
		return
	}
	d.GoBackground(func(ctx context.Context) {
		defer d.abortingIdle.Store(false)
		if err := d.abortIdleTransactions(ctx); err != nil {
			d.cfg.Logger.Debug().Err(err).Msg("cannot look for abandoned transactions")
		}
	})
}

// abortIdleTransactions aborts the transactions that other stores have abandoned.
// A process that is killed or frozen before it commits keeps its documents locked
// until the server's own limit, a minute or more, and they are the first of their
// queue. Aborting is always safe: a store that was only slow sees its commit fail.
//
// It needs no privilege, because it sees and ends only this user's sessions.
func (d *DB) abortIdleTransactions(ctx context.Context) error {
	if d.topology == standalone {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, d.cfg.OpTimeout)
	defer cancel()
	admin := schema.Durable(d.Client(), "admin")
	cursor, err := admin.Aggregate(ctx, []bson.M{
		{"$currentOp": bson.M{"allUsers": false, "idleSessions": true, "localOps": true}},
		{"$match": bson.M{
			"type":                           "idleSession",
			"appName":                        bson.Regex{Pattern: "^" + appName + "( |$)"},
			"transaction.timeInactiveMicros": bson.M{"$gt": abandonedAfter.Microseconds()},
		}},
		{"$project": bson.M{"id": "$lsid.id"}},
	})
	if err != nil {
		return err
	}
	var sessions []struct {
		ID bson.Binary `bson:"id"`
	}
	// Never send an empty list: that would kill every session.
	if err := cursor.All(ctx, &sessions); err != nil || len(sessions) == 0 {
		return err
	}
	d.cfg.Logger.Info().Int("transactions", len(sessions)).Msg("aborting transactions that a stopped process left open")
	return admin.RunCommand(ctx, bson.M{"killSessions": sessions}).Err()
}
