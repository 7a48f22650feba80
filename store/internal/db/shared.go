package db

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
)

// WriteShared runs write, which serves several callers, so that no lock keeps it waiting for long. It
// returns [ErrHeldUp] instead. If atomic is set, write has a transaction wherever the server has
// them, and the error may also be [Aborted]. Ask [DB.SharesAtomically] first.
func (d *DB) WriteShared(ctx context.Context, load Load, atomic bool, write func(context.Context) error) error {
	switch {
	case atomic && d.topology == replicaSet:
		return d.Atomically(ctx, write)
	case atomic && d.topology == sharded: // a transaction waits for no lock, but does for a shard that is down
		return d.UnlessHeldUp(ctx, load, func(ctx context.Context) error {
			ctx, done := d.WithDeadline(ctx)
			defer done()
			return commit(ctx, mongo.SessionFromContext(ctx), write)
		})
	case d.TransactionPays(load.Signals):
		if err := d.Atomically(ctx, write); !Aborted(err) { // as it is by a duplicate, a heartbeat or a lock
			return err
		}
	}
	return d.UnlessHeldUp(ctx, load, write)
}

// SharesAtomically reports whether a write to many signals may be atomic. On a caller's client nobody
// could abort its transaction if that were abandoned, so they would all stay locked for a minute.
func (d *DB) SharesAtomically() bool { return d.cfg.Client == nil || d.topology == standalone }

// ReadSettled reads signals by id after a write that failed, and may be stored in part. It waits
// until a majority has that part, on each shard that it reads, and returns only what no election can undo.
func (d *DB) ReadSettled(ctx context.Context, filter bson.M, opts *options.FindOptionsBuilder) ([]bson.Raw, error) {
	if err := d.ProbeSignalsIn(ctx, filter); err != nil {
		return nil, err
	}
	return Find[bson.Raw](ctx, d, d.Confirmed(schema.Signals), filter, opts.SetHint(schema.ByID))
}

// Sizes returns the bytes of each addressed document, by id, so that a write to them can be bounded.
func (d *DB) Sizes(ctx context.Context, addresses []Address) (map[string]int, error) {
	raws, err := d.ReadAll(ctx, schema.ByID, d.AnyOf(addresses), options.Find().SetProjection(bson.M{"size": bson.M{"$bsonSize": "$$ROOT"}}))
	sizes := make(map[string]int, len(raws))
	for _, raw := range raws {
		sizes[StringAt(raw, "_id")] = int(raw.Lookup("size").Int32())
	}
	return sizes, err
}
