// Package migrations brings a database to the schema that this release uses.
//
// [github.com/signal-spindle/spindle/store.Open] does that unless told not to,
// so most programs never import this package. Every function is safe to repeat,
// and to run from several processes at once.
package migrations

import (
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
)

var (
	// ErrSchemaNewer means that a later release has migrated the database.
	ErrSchemaNewer = errors.New("the database's schema is newer than this program: upgrade Spindle")
	// ErrSchemaOlder means that the database needs [Apply].
	ErrSchemaOlder = errors.New("the database's schema is older than this program: run `spindle migrate`")
)

// steps[n] takes a database from version n to n+1. A released step never
// changes, and each must be safe to run twice: nothing locks racers out.
var steps = []func(context.Context, *mongo.Database) error{
	createVersion1,
}

// Version returns the schema version that this release uses.
func Version() int { return len(steps) }

// Apply runs the steps that db lacks.
func Apply(ctx context.Context, db *mongo.Database) error {
	db = schema.Durable(db.Client(), db.Name())
	version, err := storedVersion(ctx, db)
	if err != nil {
		return err
	}
	for ; version < Version(); version++ {
		if err := steps[version](ctx, db); err != nil {
			return fmt.Errorf("migrate to schema version %d: %w", version+1, err)
		}
		_, err := db.Collection(schema.Meta).UpdateByID(ctx, schema.MetaSchema,
			bson.M{"$max": bson.M{"version": version + 1}}, options.UpdateOne().SetUpsert(true))
		if err != nil {
			return fmt.Errorf("record schema version %d: %w", version+1, err)
		}
	}
	return nil
}

// Check returns [ErrSchemaOlder] or [ErrSchemaNewer] unless db is at [Version].
func Check(ctx context.Context, db *mongo.Database) error {
	version, err := storedVersion(ctx, schema.Durable(db.Client(), db.Name()))
	if err == nil && version < Version() {
		return mismatch(ErrSchemaOlder, version)
	}
	return err
}

// storedVersion is 0 for a new database, and an error for a newer one.
func storedVersion(ctx context.Context, db *mongo.Database) (int, error) {
	var stored struct {
		Version int `bson:"version"`
	}
	err := db.Collection(schema.Meta).FindOne(ctx, bson.M{"_id": schema.MetaSchema}).Decode(&stored)
	if err != nil && !errors.Is(err, mongo.ErrNoDocuments) {
		return 0, fmt.Errorf("read the schema version: %w", err)
	}
	if stored.Version > Version() {
		return 0, mismatch(ErrSchemaNewer, stored.Version)
	}
	return stored.Version, nil
}

func mismatch(kind error, found int) error {
	return fmt.Errorf("%w (found version %d, need %d)", kind, found, Version())
}
