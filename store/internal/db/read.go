package db

import (
	"context"
	"math"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// ReadAll reads the signals that filter matches through index, in as few round trips as it can.
func (d *DB) ReadAll(ctx context.Context, index string, filter bson.M, opts *options.FindOptionsBuilder) ([]bson.Raw, error) {
	raws, _, err := d.read(ctx, d.Signals, index, filter, opts, math.MaxInt)
	return raws, err
}

// ReadBothWays reads signals by id as they stand, and then as a majority has them, so most come twice. What holds
// of both holds after a rollback too, which matters to a write that rests on it and goes to another document.
func (d *DB) ReadBothWays(ctx context.Context, filter bson.M, opts *options.FindOptionsBuilder) ([]bson.Raw, error) {
	latest, err := d.ReadAll(ctx, schema.ByID, filter, opts)
	if err != nil || Joined(ctx) { // a transaction is rolled back with what it has read
		return latest, err
	}
	confirmed, _, err := d.read(ctx, d.Confirmed(schema.Signals), schema.ByID, filter, opts, math.MaxInt)
	return append(latest, confirmed...), err
}

// ReadPage is [DB.ReadAll], but stops once it has [MaxBytes]. It reports whether it did, so that more may match.
func (d *DB) ReadPage(ctx context.Context, index string, filter bson.M, opts *options.FindOptionsBuilder) (raws []bson.Raw, cut bool, err error) {
	return d.read(ctx, d.Signals, index, filter, opts, MaxBytes)
}

// ReadAcrossPhases is [DB.ReadPage] for a filter with several phases. The server lets writes in while it reads, and a signal
// that moves from one phase's range of an index to another's can be missed in both. So a replica set reads those at
// one instant, which is before any write that a majority has yet to confirm.
func (d *DB) ReadAcrossPhases(ctx context.Context, index string, filter bson.M, opts *options.FindOptionsBuilder) (raws []bson.Raw, cut bool, err error) {
	from := d.Signals
	if index == schema.ByPhase && d.topology == replicaSet && !Joined(ctx) {
		from = from.Clone(options.Collection().SetReadConcern(readconcern.Snapshot()))
	}
	return d.read(ctx, from, index, filter, opts, MaxBytes)
}

func (d *DB) read(ctx context.Context, from *mongo.Collection, index string, filter bson.M, opts *options.FindOptionsBuilder, room int) (raws []bson.Raw, cut bool, err error) {
	ctx, done := d.WithDeadline(ctx)
	defer done()
	cursor, err := from.Find(ctx, filter, opts.SetHint(index).SetBatchSize(math.MaxInt32))
	if err != nil {
		return nil, false, err
	}
	defer cursor.Close(ctx)
	for room > 0 && cursor.Next(ctx) {
		raws, room = append(raws, slices.Clone(cursor.Current)), room-len(cursor.Current)
	}
	return raws, room <= 0, cursor.Err()
}

// Project reads only these fields, and the id.
func Project(fields ...string) *options.FindOptionsBuilder {
	return options.Find().SetProjection(schema.Keys(fields...))
}

// StringAt returns a field's value, or "" if it is not a string.
func StringAt(raw bson.Raw, field string) string {
	value, _ := raw.Lookup(field).StringValueOK()
	return value
}

// Distinct returns the strings in a field of the signals that filter matches, in
// order. The field must be the first of index that filter does not fix. It seeks
// from one value to the next, so it costs the same however many signals share each.
func (d *DB) Distinct(ctx context.Context, index, field string, filter bson.M) (values []string, err error) {
	for last := ""; ; {
		// An array, in a damaged document, would match by its elements.
		beyond := bson.M{field: bson.M{"$gt": last}, "$expr": expr.IsA("$"+field, "string")}
		next, err := d.ReadAll(ctx, index, bson.M{"$and": []bson.M{filter, beyond}},
			Project(field).SetSort(schema.Keys(field)).SetLimit(1))
		if err != nil || len(next) == 0 {
			return values, err
		}
		last = StringAt(next[0], field)
		values = append(values, last)
	}
}

// Find decodes all the documents of a collection that filter matches.
func Find[Row any](ctx context.Context, d *DB, from *mongo.Collection, filter bson.M, opts ...options.Lister[options.FindOptions]) ([]Row, error) {
	ctx, done := d.WithDeadline(ctx)
	defer done()
	cursor, err := from.Find(ctx, filter, append(opts, options.Find().SetBatchSize(math.MaxInt32))...)
	if err != nil {
		return nil, err
	}
	var rows []Row
	err = cursor.All(ctx, &rows)
	return rows, err
}

// Aggregate runs a pipeline, and decodes all of its output.
func Aggregate[Row any](ctx context.Context, d *DB, from *mongo.Collection, opts *options.AggregateOptionsBuilder, pipeline ...bson.M) ([]Row, error) {
	ctx, done := d.WithDeadline(ctx)
	defer done()
	cursor, err := from.Aggregate(ctx, pipeline, opts)
	if err != nil {
		return nil, err
	}
	var rows []Row
	err = cursor.All(ctx, &rows)
	return rows, err
}
