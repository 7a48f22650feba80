package store

import (
	"cmp"
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// BeginSession stores a session of the console, so that every gateway on the database knows when it
// ends. The key should be a hash of the session's secret. It lasts by the database's clock.
func (s *Store) BeginSession(ctx context.Context, key string, lasts time.Duration) error {
	if err := cmp.Or(checkRequiredName("key", key), checkSpan("lasts", lasts)); err != nil {
		return err
	}
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	_, err := s.db.Collection(schema.Sessions).UpdateByID(ctx, key,
		[]bson.M{{"$set": bson.M{"expireAt": expr.FromNow(lasts)}}}, options.UpdateOne().SetUpsert(true))
	return wrap("begin the session", err)
}

// HasSession reports whether a session with this key has begun, and has not ended.
func (s *Store) HasSession(ctx context.Context, key string) (bool, error) {
	found, err := db.Find[bson.Raw](ctx, s.db, s.db.Collection(schema.Sessions), bson.M{"_id": key, "$expr": expr.Not(expr.Reached("$expireAt"))})
	return len(found) > 0, wrap("read the session", err)
}

// EndSession ends a session, if there is one with this key.
func (s *Store) EndSession(ctx context.Context, key string) error {
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	_, err := s.db.Collection(schema.Sessions).DeleteOne(ctx, bson.M{"_id": key})
	return wrap("end the session", err)
}
