package store

import (
	"cmp"
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
)

// The actions on queues.
const (
	// ActionPause stops claims on a queue.
	ActionPause Action = "pause"
	// ActionResume allows them again.
	ActionResume Action = "resume"
)

func (a Action) onQueues() bool { return a == ActionPause || a == ActionResume }

// Pause stops claims on a queue, which need not exist yet. Submissions go on,
// and so do the spins and claims already under way. It reports whether the queue
// was running.
func (s *Store) Pause(ctx context.Context, queue string) (changed bool, err error) {
	report, err := s.Act(ctx, Decision{Action: ActionPause, Queues: []string{queue}})
	return report.Changed > 0, err
}

// Resume undoes [Store.Pause], and reports whether the queue was paused. Workers
// notice at their next poll.
func (s *Store) Resume(ctx context.Context, queue string) (changed bool, err error) {
	report, err := s.Act(ctx, Decision{Action: ActionResume, Queues: []string{queue}})
	return report.Changed > 0, err
}

func (d Decision) validateQueues() error {
	if len(d.Queues) == 0 {
		return invalid("queue", "is required")
	}
	if !d.Filter.IsZero() || d.All || len(d.Seen) > 0 {
		return invalid("Filter", "selects signals, but %s acts on Queues", d.Action)
	}
	return cmp.Or(seq.Map(d.Queues, checkQueue)...)
}

func (s *Store) actOnQueues(ctx context.Context, d Decision) (Report, error) {
	pause, set, already := d.Action == ActionPause, s.setPaused, "it is not paused"
	if pause {
		already = "it is already paused"
	}
	if d.DryRun {
		set = s.wouldSetPaused
	}
	changed, skipped := 0, map[string]int{}
	for _, queue := range slices.Compact(slices.Sorted(slices.Values(d.Queues))) {
		switch differed, err := set(ctx, queue, pause); {
		case err != nil:
			report := Report{Summary: summarize(changed, skipped)}
			if !d.DryRun {
				report.Unconfirmed = 1
			}
			return report, err
		case differed:
			changed++
		default:
			skipped[already]++
		}
	}
	return Report{Summary: summarize(changed, skipped)}, nil
}

func (s *Store) setPaused(ctx context.Context, queue string, paused bool) (changed bool, err error) {
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	result, err := s.db.Collection(schema.Queues).UpdateByID(ctx, queue,
		bson.M{"$set": bson.M{"paused": paused}}, options.UpdateOne().SetUpsert(paused))
	if !paused {
		s.dispatch.Notify(queue)
	}
	return err == nil && result.ModifiedCount+result.UpsertedCount > 0, err
}

func (s *Store) wouldSetPaused(ctx context.Context, queue string, paused bool) (changed bool, err error) {
	policy, err := s.policyOf(ctx, queue)
	return policy.Paused != paused, err
}

func (s *Store) pausedQueues(ctx context.Context) (names []string, err error) {
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	result := s.db.Collection(schema.Queues).Distinct(ctx, "_id", bson.M{"paused": true})
	if err := result.Err(); err != nil { // Decode would hide it
		return nil, err
	}
	err = result.Decode(&names)
	return names, err
}
