package store

import (
	"cmp"
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
)

// Limits bound a queue's claims across the whole fleet, for first spins and retries alike. A field
// that is zero sets no limit. A signal that is held back stays Pending, spends no attempt, and keeps its order.
type Limits struct {
	// Concurrency is the most claims that the queue may have at once.
	Concurrency int `bson:"concurrency,omitempty" json:"concurrency,omitzero"`
	// Rate bounds its starts: no span of time sees more than Rate × span + Burst. A start is a claim.
	Rate Pace `bson:"rate,omitempty" json:"rate,omitzero"`
	// Burst is how many may start at once after a lull. The default is 1. Each claim takes a
	// few milliseconds, so a high rate is reached only with a burst of about a tenth of a second's starts.
	Burst int `bson:"burst,omitempty" json:"burst,omitzero"`
	// GroupConcurrency is Concurrency for each [Request.Group]. Signals that have no group are free of it.
	GroupConcurrency int `bson:"groupConcurrency,omitempty" json:"groupConcurrency,omitzero"`
	// GroupRate is Rate for each group.
	GroupRate Pace `bson:"groupRate,omitempty" json:"groupRate,omitzero"`
	// GroupBurst is Burst for each group.
	GroupBurst int `bson:"groupBurst,omitempty" json:"groupBurst,omitzero"`
}

// IsZero reports whether l sets no limit.
func (l Limits) IsZero() bool { return l == Limits{} }

// Validate returns an [*InvalidError] if [Store.SetLimits] would refuse l on any server.
func (l Limits) Validate() error {
	return cmp.Or(
		checkLimit("concurrency", l.Concurrency), checkPace("rate", l.Rate, "burst", l.Burst),
		checkLimit("groupConcurrency", l.GroupConcurrency), checkPace("groupRate", l.GroupRate, "groupBurst", l.GroupBurst))
}

func checkLimit(field string, limit int) error {
	if limit < 0 || limit > maxLimit {
		return invalid(field, "must be from 1 to %d, not %d", maxLimit, limit)
	}
	return nil
}

func checkPace(field string, p Pace, burstField string, burst int) error {
	if err := p.check(); err != nil && !p.IsZero() {
		return invalid(field, "%v", err)
	}
	if p.IsZero() && burst > 0 {
		return &InvalidError{Field: burstField, Reason: "means nothing without " + field, Related: field}
	}
	return checkLimit(burstField, burst)
}

// A bound is the limits of a queue, or of each of its groups.
type bound struct {
	concurrency int
	rate        Pace
	burst       int
}

func (l Limits) onQueue() bound { return bound{l.Concurrency, l.Rate, max(l.Burst, 1)} }

func (l Limits) onGroups() bound { return bound{l.GroupConcurrency, l.GroupRate, max(l.GroupBurst, 1)} }

const needReplicaSet = "need transactions, which a standalone MongoDB server lacks: make it a replica set, even of one member"

// SetLimits replaces the limits of a queue, which need not exist yet. They hold for every claim that
// begins after it returns. Claims that stand are left to end, even if they are more than the new limit.
// The zero value clears the limits, and also lifts the throttles of the queue and its groups.
//
// A standalone server refuses limits, for want of transactions.
func (s *Store) SetLimits(ctx context.Context, queue string, limits Limits) error {
	if err := cmp.Or(checkQueue(queue), limits.Validate()); err != nil {
		return err
	}
	if !limits.IsZero() && s.db.Standalone() {
		return invalid("limits", needReplicaSet)
	}
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	defer s.dispatch.Notify(queue)
	if limits.IsZero() {
		return wrap("clear the limits", s.clearLimits(ctx, queue))
	}
	_, err := s.db.Collection(schema.Queues).UpdateByID(ctx, queue, bson.M{"$set": bson.M{"limits": limits}}, options.UpdateOne().SetUpsert(true))
	return wrap("set the limits", err)
}

func (s *Store) clearLimits(ctx context.Context, queue string) error {
	_, err := s.db.Collection(schema.Queues).UpdateByID(ctx, queue,
		bson.M{"$unset": schema.Keys("limits", "bucket", "throttledUntil", "groupsThrottledUntil")})
	if err == nil {
		_, err = s.db.Collection(schema.Groups).DeleteMany(ctx, groupsOf(queue))
	}
	return err
}
