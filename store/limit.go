package store

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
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
// A standalone server refuses limits, for want of transactions. To record who set them and why, use [Store.Act].
func (s *Store) SetLimits(ctx context.Context, queue string, limits Limits) error {
	_, err := s.Act(ctx, Decision{Action: ActionSetLimits, Queues: []string{queue}, Limits: limits})
	return err
}

// change is the write that makes l the limits of a queue.
func (l Limits) change() queueChange {
	if !l.IsZero() {
		return queueChange{bson.M{"limits": bson.M{"$ne": l}}, "it already has those limits", bson.M{"$set": bson.M{"limits": l}}, true}
	}
	fields := []string{"limits", "bucket", "throttledUntil", "groupsThrottledUntil"}
	hasAny := seq.Map(fields, func(field string) bson.M { return bson.M{field: bson.M{"$exists": true}} })
	return queueChange{bson.M{"$or": hasAny}, "it has no limits", bson.M{"$unset": schema.Keys(fields...)}, false}
}

// forgetGroups lifts the throttles of a queue's groups, and forgets their rates.
func (s *Store) forgetGroups(ctx context.Context, queue string) error {
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	_, err := s.db.Collection(schema.Groups).DeleteMany(ctx, groupsOf(queue))
	return err
}

// describe gives l as in "concurrency 5, rate 10/s".
func (l Limits) describe() string {
	var parts []string
	add := func(set bool, part string) {
		if set {
			parts = append(parts, part)
		}
	}
	for i, b := range []bound{l.onQueue(), l.onGroups()} {
		of := []string{"", "group "}[i]
		add(b.concurrency > 0, fmt.Sprint(of, "concurrency ", b.concurrency))
		add(!b.rate.IsZero(), of+"rate "+b.rate.String())
		add(b.burst > 1, fmt.Sprint(of, "burst ", b.burst))
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}
