package store

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/dispatch"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// Stats describes the whole database. Its parts are read one after another, so
// under load they need not add up exactly.
type Stats struct {
	// Queues is sorted by name.
	Queues []QueueStats `json:"queues"`
	// Workers has those that lost most claims first.
	Workers []WorkerStats `json:"workers"`
	// LastSweepAt is nil if no distributor has ever swept.
	LastSweepAt *time.Time `json:"lastSweepAt"`
	// MissingIndexes names the indexes that `spindle migrate` must rebuild.
	MissingIndexes []string `json:"missingIndexes,omitempty"`
	// At is the database's time when they were read.
	At time.Time `json:"at"`
}

// QueueStats describes a queue that has signals, has had some lately, or is paused.
type QueueStats struct {
	// Name identifies the queue.
	Name string `json:"name"`
	// Paused says that no claims are made on it.
	Paused bool `json:"paused"`
	// Phases counts the stored signals. It has every phase.
	Phases map[Phase]int64 `json:"phases"`
	// Rate covers the last [Config.RateWindow].
	Rate
	// ReclaimRatio is [Rate.Ratio].
	ReclaimRatio float64 `json:"reclaimRatio"`
	// AwaitingReview counts the signals that await an operator's decision.
	AwaitingReview int64 `json:"awaitingReview"`
	// OldestPending is how long the oldest due signal has waited.
	OldestPending Duration `json:"oldestPending"`
}

// Stats counts every stored signal, from an index: cache it if you ask often.
func (s *Store) Stats(ctx context.Context) (Stats, error) {
	missing, err := s.missingIndexes(ctx)
	if err != nil {
		return Stats{}, wrap("read stats", err)
	}
	stats, err := s.stats(ctx)
	if err != nil && len(missing) > 0 {
		err = fmt.Errorf("%w: %w", missingIndexError(missing), err)
	}
	stats.MissingIndexes = missing
	return stats, wrap("read stats", err)
}

func (s *Store) stats(ctx context.Context) (stats Stats, err error) {
	rates, err := s.Rates(ctx)
	if err != nil {
		return Stats{}, err
	}
	stats.Queues, err = s.queueStats(ctx, rates.ByQueue)
	if err != nil {
		return Stats{}, err
	}
	stats.Workers, err = s.workerStats(ctx, rates.ByWorker)
	if err != nil {
		return Stats{}, err
	}
	m, err := s.readMeta(ctx)
	if !m.lastSweep.IsZero() {
		stats.LastSweepAt = &m.lastSweep
	}
	stats.At = s.db.At(time.Now())
	return stats, err
}

func (s *Store) queueStats(ctx context.Context, rates map[string]Rate) ([]QueueStats, error) {
	byName := map[string]*QueueStats{}
	queue := func(name string) *QueueStats {
		if byName[name] == nil {
			byName[name] = &QueueStats{Name: name, Phases: map[Phase]int64{}}
			for _, phase := range Phases() {
				byName[name].Phases[phase] = 0
			}
		}
		return byName[name]
	}
	for name, rate := range rates {
		queue(name).Rate, queue(name).ReclaimRatio = rate, rate.Ratio()
	}
	for _, phase := range Phases() {
		names, err := s.queuesIn(ctx, phase)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			queue(name).Phases[phase], err = s.countPhase(ctx, name, phase)
			if err != nil {
				return nil, err
			}
		}
	}
	paused, err := s.pausedQueues(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range paused {
		queue(name).Paused = true
	}
	reviews, err := db.Aggregate[namedCount](ctx, s.db, s.db.Signals, options.Aggregate().SetHint(schema.Review),
		bson.M{"$match": bson.M{"requiresManualReview": true, "$expr": expr.IsA("$queue", "string")}}, bson.M{"$sortByCount": "$queue"})
	if err != nil {
		return nil, err
	}
	for _, review := range reviews {
		queue(review.Name).AwaitingReview = review.Count
	}

	queues := []QueueStats{}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		q := queue(name)
		if q.Phases[Pending] > 0 {
			q.OldestPending, err = s.oldestPending(ctx, name)
			if err != nil {
				return nil, err
			}
		}
		queues = append(queues, *q)
	}
	return queues, nil
}

type namedCount struct {
	Name  string `bson:"_id"`
	Count int64  `bson:"count"`
}

func (s *Store) queuesIn(ctx context.Context, phase Phase) ([]string, error) {
	return s.db.Distinct(ctx, schema.ByPhase, "queue", bson.M{"phase": phase})
}

func (s *Store) countPhase(ctx context.Context, queue string, phase Phase) (int64, error) {
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	return s.db.Signals.CountDocuments(ctx, bson.M{"phase": phase, "queue": queue}, options.Count().SetHint(schema.ByPhase))
}

// oldestPending looks at the first ready signal of each priority, and at the parked.
func (s *Store) oldestPending(ctx context.Context, queue string) (Duration, error) {
	var oldest time.Duration
	consider := func(raw bson.Raw) {
		if runAt, ok := raw.Lookup("runAt").TimeOK(); ok {
			oldest = max(oldest, s.db.At(time.Now()).Sub(runAt))
		}
	}
	for below := int64(maxPriority + 1); ; {
		first, err := s.db.ReadAll(ctx, schema.Ready, dispatch.Ready(queue, bson.M{"priority": bson.M{"$lt": below}}),
			db.Project("priority", "runAt").SetSort(dispatch.ClaimOrder).SetLimit(1))
		if err != nil {
			return 0, err
		}
		if len(first) == 0 {
			break
		}
		consider(first[0])
		priority, _ := first[0].Lookup("priority").AsInt64OK()
		below = min(priority, below-1)
		if below < -maxPriority {
			break
		}
	}
	parked, err := db.Aggregate[bson.Raw](ctx, s.db, s.db.Signals, options.Aggregate().SetHint(schema.TargetLine),
		bson.M{"$match": bson.M{"parked": true, "phase": Pending, "queue": queue, "target": bson.M{"$gt": ""}}},
		bson.M{"$group": bson.M{"_id": nil, "runAt": bson.M{"$min": "$runAt"}}})
	for _, raw := range parked {
		consider(raw)
	}
	return Duration(oldest), err
}
