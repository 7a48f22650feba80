package store

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A streak lists the signals of one fingerprint that have failed since its last
// success. It has a collection of its own so that it outlives them. Only the
// signal that holds the fingerprint changes it, in the transaction that ends its claim.
type streak struct {
	Key string `bson:"_id"`
	// Signals holds ids, so a signal that is retried and fails again counts once.
	Signals  []string  `bson:"signals"`
	ExpireAt time.Time `bson:"expireAt"`

	// isNew says that it can be inserted, which costs the server less.
	isNew bool
}

// streakLasts bounds the collection: most fingerprints that fail never return.
const streakLasts = 365 * 24 * time.Hour

func (id identity) streakKey() string {
	sum := sha256.Sum256([]byte(id.queue + "\x00" + id.target + "\x00" + id.fingerprint))
	return hex.EncodeToString(sum[:])
}

// extendedStreaks returns each signal's streak as it will be if that signal fails.
func (s *Store) extendedStreaks(ctx context.Context, signals []*Signal, now time.Time) ([]streak, error) {
	if len(signals) == 0 {
		return nil, nil
	}
	keys := seq.Map(signals, func(signal *Signal) string { return signal.identity().streakKey() })
	found, err := db.Find[streak](ctx, s.db, s.db.Collection(schema.Streaks), bson.M{"_id": expr.In(keys)})
	if err != nil {
		return nil, err
	}
	stored := make(map[string][]string, len(found))
	for _, st := range found {
		stored[st.Key] = st.Signals
	}
	streaks := make([]streak, len(signals))
	for i, signal := range signals {
		ids, exists := stored[keys[i]]
		if !slices.Contains(ids, signal.ID) {
			ids = append(slices.Clip(ids), signal.ID)
		}
		streaks[i] = streak{Key: keys[i], Signals: ids[max(0, len(ids)-s.cfg.BlockAfter):], ExpireAt: now.Add(streakLasts), isNew: !exists}
	}
	return streaks, nil
}

func (s *Store) saveStreaks(ctx context.Context, streaks []*streak) error {
	if len(streaks) == 0 {
		return nil
	}
	statements := seq.Map(streaks, func(st *streak) mongo.WriteModel {
		if st.isNew {
			return mongo.NewInsertOneModel().SetDocument(st)
		}
		// It may have expired since it was read.
		return mongo.NewReplaceOneModel().SetFilter(bson.M{"_id": st.Key}).SetReplacement(st).SetUpsert(true)
	})
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	_, err := s.db.Collection(schema.Streaks).BulkWrite(ctx, statements, options.BulkWrite().SetOrdered(false))
	return err
}

func (s *Store) resetStreak(ctx context.Context, id identity) error {
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	_, err := s.db.Collection(schema.Streaks).DeleteOne(ctx, bson.M{"_id": id.streakKey()})
	return err
}

// hasStreak reports, for each claim, whether its fingerprint has a streak.
func (s *Store) hasStreak(ctx context.Context, claims []*Claim) ([]bool, error) {
	has := make([]bool, len(claims))
	// A former owner's claim may come in the same batch as the current one.
	index := make(map[string][]int, len(claims))
	for i, c := range claims {
		if c.Signal.Fingerprint != "" {
			key := c.Signal.identity().streakKey()
			index[key] = append(index[key], i)
		}
	}
	if len(index) == 0 {
		return has, nil
	}
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	cursor, err := s.db.Collection(schema.Streaks).Find(ctx, bson.M{"_id": expr.In(slices.Collect(maps.Keys(index)))}, db.Project("_id"))
	if err != nil {
		return nil, err
	}
	defer cursor.Close(ctx)
	for cursor.Next(ctx) {
		for _, i := range index[db.StringAt(cursor.Current, "_id")] {
			has[i] = true
		}
	}
	return has, cursor.Err()
}
