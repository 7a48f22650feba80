package store

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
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
}

// streakLasts bounds the collection: most fingerprints that fail never return.
const streakLasts = 365 * 24 * time.Hour

func (id identity) streakKey() string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(id.queue+"\x00"+id.target+"\x00"+id.fingerprint)))
}

// extendedStreak returns the streak as it will be if signal fails.
func (s *Store) extendedStreak(ctx context.Context, signal *Signal, now time.Time) (streak, error) {
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	st := streak{Key: signal.identity().streakKey()}
	err := s.db.Collection(schema.Streaks).FindOne(ctx, bson.M{"_id": st.Key}).Decode(&st)
	if err != nil && !errors.Is(err, mongo.ErrNoDocuments) {
		return st, err
	}
	if !slices.Contains(st.Signals, signal.ID) {
		st.Signals = append(st.Signals, signal.ID)
	}
	st.Signals = st.Signals[max(0, len(st.Signals)-s.cfg.BlockAfter):]
	st.ExpireAt = now.Add(streakLasts)
	return st, nil
}

func (s *Store) saveStreak(ctx context.Context, st streak) error {
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	_, err := s.db.Collection(schema.Streaks).ReplaceOne(ctx, bson.M{"_id": st.Key}, st, options.Replace().SetUpsert(true))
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
