package store

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// Approve lets a signal that awaits approval go on, and returns it. Any other signal
// gives [ErrWrongPhase]. To record who approved and why, use [Store.Act].
func (s *Store) Approve(ctx context.Context, id string) (Signal, error) {
	return s.actOnID(ctx, ActionApprove, id)
}

const awaitsNoApproval = "it awaits no approval: it is"

var approving = operation{
	wrongPhase: awaitsNoApproval,
	refuse: func(signal *Signal) error {
		if signal.Damage == "" && !signal.waitsFor(ForApproval) {
			return &refusal{ErrWrongPhase, awaitsNoApproval + " Waiting for something else"}
		}
		return refuseDamaged(signal)
	},
	statement: (*Store).approveStatement,
	write:     (*Store).writeApprove,
}

// unapproved reports whether s needs an approval that it has never had.
func (s *Signal) unapproved() bool { return s.NeedsApproval && s.ApprovedAt.IsZero() }

// approveStatement makes the signal due no earlier than now, so that the wait for a person does not count as the queue's lag.
func (s *Store) approveStatement(m move) statement {
	conditions, operators := m.t.freeing(ForApproval)
	return statement{
		conditions: expr.Merge(m.sameFence(), bson.M{"$and": bson.A{conditions, bson.M{"waitingFor": ForApproval}}}),
		update: m.update(bson.M{"approvedAt": m.record.At, "parked": false},
			expr.Merge(operators, bson.M{"$max": bson.M{"runAt": m.record.At}})),
	}
}

func (s *Store) writeApprove(ctx context.Context, m move) (written bool, err error) {
	return s.applyMove(ctx, m, s.approveStatement(m))
}

// ApprovalStats counts the signals of one queue that await approval.
type ApprovalStats struct {
	// Queue is its name.
	Queue string `bson:"_id" json:"queue"`
	// Awaiting is at least 1.
	Awaiting int64 `bson:"awaiting" json:"awaiting"`
	// OldestAt is when the one that has waited longest was submitted, or retried.
	OldestAt time.Time `bson:"oldestAt" json:"oldestAt"`
}

// Approvals returns the queues in which signals await approval, by name. It reads every Waiting signal.
func (s *Store) Approvals(ctx context.Context) ([]ApprovalStats, error) {
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	since := bson.M{"$max": bson.A{"$createdAt", bson.M{"$max": "$actions.at"}}}
	cursor, err := s.db.Signals.Aggregate(ctx, []bson.M{
		{"$match": bson.M{"phase": Waiting, "waitingFor": ForApproval, "queue": bson.M{"$type": "string"}}},
		{"$project": bson.M{"queue": 1, "since": bson.M{"$convert": bson.M{"input": since, "to": "date", "onError": nil}}}},
		{"$group": bson.M{"_id": "$queue", "awaiting": bson.M{"$sum": 1}, "oldestAt": bson.M{"$min": "$since"}}},
		{"$sort": schema.Keys("_id")},
	}, options.Aggregate().SetHint(schema.ByPhase))
	queues := []ApprovalStats{}
	if err == nil {
		err = cursor.All(ctx, &queues)
	}
	return queues, wrap("count the approvals awaited", err)
}
