package store

import (
	"cmp"
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/dispatch"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// QueueLimits is a queue's limits, and how much of them is in use.
type QueueLimits struct {
	// Queue is its name.
	Queue string `json:"queue"`
	Limits
	// Claims is how many of its signals are Processing.
	Claims int `json:"claims"`
	// ThrottledUntil is zero unless the whole queue is throttled now.
	ThrottledUntil time.Time `json:"throttledUntil,omitzero"`
	// ThrottledGroups is how many of its groups are throttled now.
	ThrottledGroups int `json:"throttledGroups,omitzero"`
	// HeldBack says that its limits or a throttle would not let its first 1,000 due signals all start now.
	HeldBack bool `json:"heldBack"`
}

// IsZero reports whether q is the zero value. It hides the method of the embedded limits.
func (q QueueLimits) IsZero() bool { return q == QueueLimits{} }

// Limits returns a queue's limits, which are zero if it has none.
func (s *Store) Limits(ctx context.Context, queue string) (QueueLimits, error) {
	if err := checkQueue(queue); err != nil {
		return QueueLimits{}, err
	}
	q, err := s.currentQuota(ctx, queue)
	if err != nil {
		return QueueLimits{}, wrap("read the limits", err)
	}
	status, err := q.status(ctx)
	return status, wrap("read the limits", err)
}

// AllLimits returns each queue that has limits or a throttle, in order of name.
func (s *Store) AllLimits(ctx context.Context) ([]QueueLimits, error) {
	now := s.db.At(time.Now())
	policies, err := db.Find[queuePolicy](ctx, s.db, s.db.Collection(schema.Queues), bson.M{"$or": []bson.M{
		{"limits": bson.M{"$exists": true}}, {"throttledUntil": bson.M{"$gt": now}}, {"groupsThrottledUntil": bson.M{"$gt": now}},
	}}, options.Find().SetSort(schema.Keys("_id")).SetProjection(policyAt("$$NOW")))
	all := make([]QueueLimits, len(policies))
	err = cmp.Or(err, db.ForEachParallel(policies, func(i int, policy queuePolicy) error {
		q, err := s.quotaAt(ctx, policy, now)
		if err == nil {
			all[i], err = q.status(ctx)
		}
		return err
	}))
	if err != nil {
		return nil, wrap("read the limits", err)
	}
	return all, nil
}

func (q *quota) status(ctx context.Context) (status QueueLimits, err error) {
	status = QueueLimits{Queue: q.policy.Queue, Limits: q.policy.Limits, Claims: q.queue.claims}
	if q.queue.isThrottled() {
		status.ThrottledUntil = q.queue.ThrottledUntil
	}
	if status.Concurrency == 0 && status.GroupConcurrency == 0 {
		status.Claims, err = q.s.countClaims(ctx, status.Queue)
	}
	if err == nil && q.policy.GroupsThrottledUntil.After(q.now) {
		status.ThrottledGroups, err = q.countThrottledGroups(ctx)
	}
	if err == nil && q.policy.restricts(q.now) && !q.policy.Paused {
		status.HeldBack, err = q.holdsBack(ctx)
	}
	return status, err
}

func (q *quota) countThrottledGroups(ctx context.Context) (int, error) {
	ctx, done := q.s.db.WithDeadline(ctx)
	defer done()
	n, err := q.s.db.Collection(schema.Groups).CountDocuments(ctx, expr.Merge(groupsOf(q.policy.Queue), bson.M{"throttledUntil": bson.M{"$gt": q.now}}))
	return int(n), err
}

func (q *quota) holdsBack(ctx context.Context) (bool, error) {
	const first = 1000
	due, err := q.s.db.ReadAll(ctx, schema.Ready, dispatch.Ready(q.policy.Queue, nil),
		db.Project("group").SetSort(dispatch.ClaimOrder).SetLimit(int64(min(first-1, q.queue.room())+1)))
	if err != nil {
		return false, err
	}
	admitted, err := q.admit(ctx, seq.Map(due, func(raw bson.Raw) dispatch.Candidate { return dispatch.Candidate{Group: db.StringAt(raw, "group")} }))
	return len(admitted) < len(due), err
}

// HeldBack returns why a limit or a throttle would keep a Pending signal from starting now, as
// a clause such as "its queue is at its limit of 5 at once". It returns "" if none would.
func (s *Store) HeldBack(ctx context.Context, signal Signal) (reason string, err error) {
	if signal.Phase != Pending {
		return "", nil
	}
	q, err := s.currentQuota(ctx, signal.Queue)
	if err == nil {
		err = q.Learn(ctx, []string{signal.Group})
	}
	if err != nil {
		return "", wrap("read the limits", err)
	}
	return cmp.Or(q.groups[signal.Group].reason("its group"), q.queue.reason("its queue")), nil
}
