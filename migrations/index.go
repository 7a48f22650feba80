package migrations

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
)

type index struct {
	collection, name string
	// over selects the documents that it has, or is nil for all.
	over   bson.M
	fields []string
}

func onSignals(name string, over bson.M, fields ...string) index {
	return index{schema.Signals, name, over, fields}
}

// expiryOf makes the server delete each document of a collection at its expireAt.
func expiryOf(collection string) index {
	return index{collection, schema.Expiry, bson.M{"expireAt": present}, []string{"expireAt"}}
}

func (i index) unique() bool { return slices.Contains(schema.UniqueIndexes, i.name) }

func (i index) model() mongo.IndexModel {
	opts := options.Index().SetName(i.name)
	if i.over != nil {
		opts.SetPartialFilterExpression(sorted(i.over))
	}
	if i.unique() {
		opts.SetUnique(true)
	}
	if i.name == schema.Expiry {
		opts.SetExpireAfterSeconds(0)
	}
	return mongo.IndexModel{Keys: schema.Keys(i.fields...), Options: opts}
}

// sorted fixes the order of a filter, because the server takes another order for another index.
func sorted(filter bson.M) bson.D {
	return seq.Map(slices.Sorted(maps.Keys(filter)), func(key string) bson.E { return bson.E{Key: key, Value: filter[key]} })
}

// The server's refusals of an index whose name another has.
const (
	codeOptionsConflict = 85
	codeSpecsConflict   = 86
)

func isInTheWay(err error) bool {
	refusal, ok := errors.AsType[mongo.ServerError](err)
	return ok && (mongo.IsDuplicateKeyError(err) || refusal.HasErrorCode(codeOptionsConflict) || refusal.HasErrorCode(codeSpecsConflict))
}

// build makes those of indexes that db lacks. If something is in the way of one, it still makes the others.
func build(ctx context.Context, db *mongo.Database, indexes []index) (obstacles error) {
	for name, indexes := range seq.GroupBy(indexes, func(i index) string { return i.collection }) {
		collection := db.Collection(name)
		_, err := collection.Indexes().CreateMany(ctx, seq.Map(indexes, index.model))
		if err != nil && !isInTheWay(err) {
			return fmt.Errorf("index %s: %w", name, err)
		}
		if err != nil { // the whole command was undone
			for _, i := range indexes {
				obstacles = errors.Join(obstacles, i.buildAlone(ctx, collection))
			}
		}
	}
	return obstacles
}

func (i index) buildAlone(ctx context.Context, collection *mongo.Collection) error {
	_, err := collection.Indexes().CreateOne(ctx, i.model())
	switch {
	case err == nil:
		return nil
	case mongo.IsDuplicateKeyError(err):
		return i.nameRivals(ctx, collection)
	case isInTheWay(err) && !i.unique(): // someone's own variant of it can cost only speed
		return nil
	case isInTheWay(err):
		return fmt.Errorf("%w: %s has another index in the place of %q; drop that one: %w", ErrIndexMissing, i.collection, i.name, err)
	}
	return fmt.Errorf("index %s: %w", i.collection, err)
}

// remedies says how to make room for each unique index.
var remedies = map[string]string{
	schema.Hold:       "hold the same fingerprint: cancel all but one, or unset `holds` on those that have ended",
	schema.Newest:     "stand for the same fingerprint: unset `successor` and `newest` on all but one, and cancel those",
	schema.TargetLock: "are Processing on the same target: let them end, or reclaim them",
}

// nameRivals returns an error that lists some of the signals which break a unique index.
func (i index) nameRivals(ctx context.Context, collection *mongo.Collection) error {
	const shown = 10
	cursor, err := collection.Aggregate(ctx, []bson.M{
		{"$match": i.over},
		{"$group": bson.M{
			"_id": seq.Map(i.fields, func(field string) string { return "$" + field }),
			"ids": bson.M{"$firstN": bson.M{"n": shown, "input": bson.M{"$toString": "$_id"}}},
		}},
		{"$match": bson.M{"ids.1": present}},
		{"$limit": shown},
	})
	var groups []struct {
		IDs []string `bson:"ids"`
	}
	if err == nil {
		err = cursor.All(ctx, &groups)
	}
	if err != nil {
		return fmt.Errorf("%w: cannot build %q, nor find the signals in its way: %w", ErrIndexMissing, i.name, err)
	}
	var lines strings.Builder
	for _, group := range groups {
		fmt.Fprintf(&lines, "\n  %s", strings.Join(group.IDs, " "))
	}
	return fmt.Errorf("%w: cannot build %q, because the signals on each line below %s, and migrate again%s",
		ErrIndexMissing, i.name, remedies[i.name], &lines)
}
