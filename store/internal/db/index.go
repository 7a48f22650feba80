package db

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/signal-spindle/spindle/internal/schema"
)

// UnlistedIndexes returns those of the signals' indexes that the server does not list, or
// lists without the uniqueness that they need. It does list one that it is still building.
func (d *DB) UnlistedIndexes(ctx context.Context) (missing []string, err error) {
	ctx, done := d.WithDeadline(WithoutSession(ctx))
	defer done()
	listed, err := d.Signals.Indexes().ListSpecifications(ctx)
	for _, name := range schema.SignalIndexes {
		serves := func(index mongo.IndexSpecification) bool {
			return index.Name == name && (index.Unique != nil && *index.Unique || !slices.Contains(schema.UniqueIndexes, name))
		}
		if !slices.ContainsFunc(listed, serves) {
			missing = append(missing, name)
		}
	}
	return missing, err
}

// HasBuilt reports whether an index is ready for use, on the shards that filter leads to.
func (d *DB) HasBuilt(ctx context.Context, index string, filter bson.M) (bool, error) {
	_, err := d.ReadAll(WithoutSession(ctx), index, filter, Project("_id").SetLimit(1))
	if LacksIndex(err) {
		return false, nil
	}
	return err == nil, err
}

// LacksIndex reports whether a read may have been refused for naming an index that is not ready for use.
func LacksIndex(err error) bool { return hasCode(err, codeBadValue) }
