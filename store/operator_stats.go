package store

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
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
	// OldestPending is the longest that a Pending signal has been both stored and due.
	OldestPending Duration `json:"oldestPending"`
}

// Stats counts every stored signal, from an index: cache it if you ask often. It sends
// no more commands for many queues than for one.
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
		counts, err := askEachQueue[namedCount](ctx, s, bson.M{"phase": phase}, bson.M{"$match": bson.M{"phase": phase}}, bson.M{"$count": "count"})
		if err != nil {
			return nil, err
		}
		for _, count := range counts {
			queue(count.Name).Phases[phase] = count.Count
		}
	}
	waitingSince, err := s.oldestPending(ctx)
	if err != nil {
		return nil, err
	}
	now := s.db.At(time.Now())
	for name, since := range waitingSince {
		queue(name).OldestPending = Duration(max(now.Sub(since), 0))
	}
	paused, err := s.pausedQueues(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range paused {
		queue(name).Paused = true
	}
	reviews, err := db.Aggregate[namedCount](ctx, s.db, s.db.Signals, through(schema.Review),
		bson.M{"$match": bson.M{"requiresManualReview": true, "$expr": expr.IsA("$queue", "string")}}, bson.M{"$sortByCount": "$queue"})
	if err != nil {
		return nil, err
	}
	for _, review := range reviews {
		queue(review.Name).AwaitingReview = review.Count
	}
	return seq.Map(slices.Sorted(maps.Keys(byName)), func(name string) QueueStats { return *byName[name] }), nil
}

type namedCount struct {
	Name  string `bson:"_id"`
	Count int64  `bson:"count"`
}

// askEachQueue runs a pipeline on the signals of each queue that has some which match
// among, all in one command. It returns the rows, each with its queue as its _id.
//
// Grouping the signals by queue would take one command too, but it costs several times as
// much for each signal as a count does, and it cannot stop at a queue's first.
func askEachQueue[Row any](ctx context.Context, s *Store, among bson.M, pipeline ...bson.M) ([]Row, error) {
	return db.Aggregate[Row](ctx, s.db, s.db.Signals, through(schema.ByPhase), append(firstOfEachQueue(among, oldestFirst),
		bson.M{"$lookup": bson.M{"from": schema.Signals, "localField": "_id", "foreignField": "queue", "pipeline": pipeline, "as": "row"}},
		bson.M{"$unwind": "$row"},
		bson.M{"$replaceWith": expr.Amend("$row", bson.M{"_id": "$_id"})})...)
}
