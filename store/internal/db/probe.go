package db

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// ProbeSignals returns nil once every replica set that holds signals has shown that it can confirm
// a write. Its write matches no signal, so it waits behind no transaction, but it still waits
// until a majority has all that was written before it.
//
// Outside a transaction, a mongos would send the write to the shards without signals too. A
// linearizable read would not do either: on a quiet server it hangs after a step back of the clock.
func (d *DB) ProbeSignals(ctx context.Context) error { return d.ProbeSignalsIn(ctx, nil) }

// ProbeSignalsIn is [DB.ProbeSignals] for the shards that a condition on the shard key leads to.
func (d *DB) ProbeSignalsIn(ctx context.Context, where bson.M) error {
	nothing := mongo.NewUpdateManyModel().SetFilter(expr.Merge(where, bson.M{"_id": bson.MinKey{}})).SetHint(schema.ByID).
		SetUpdate(bson.M{"$set": bson.M{"beat": int64(0)}})
	return d.AtomicallyIf(ctx, d.Sharded(), func(ctx context.Context) error {
		_, err := d.WriteAll(ctx, []mongo.WriteModel{nothing})
		return err
	})
}
