package db

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/seq"
)

// ClockTolerance is how far apart two clocks may be, and still count as one.
const ClockTolerance = time.Second

// Clocks is one reading of all the clocks that stamp signals.
type Clocks struct {
	// Time is the primary's. Across shards it is the earliest of theirs, and never that of the mongos.
	Time time.Time
	// Skew is how far apart the shards and the mongos are, or zero if they agree.
	Skew time.Duration
	// The clocks were read between these two local times.
	asked, answered time.Time
}

// ReadClocks asks the server, and behind a mongos each shard that holds signals.
func (d *DB) ReadClocks(ctx context.Context) (Clocks, error) {
	asked := time.Now()
	server, err := d.hello(ctx)
	if err != nil {
		return Clocks{}, err
	}
	shards, err := d.shardTimes(ctx)
	c := Clocks{Time: server.LocalTime, asked: asked, answered: time.Now()}
	if len(shards) > 0 {
		c.Time = slices.MinFunc(shards, time.Time.Compare)
		all := slices.Concat(shards, []time.Time{server.LocalTime})
		spread := slices.MaxFunc(all, time.Time.Compare).Sub(slices.MinFunc(all, time.Time.Compare))
		if spread > ClockTolerance+c.answered.Sub(asked) {
			c.Skew = spread
		}
	}
	return c, err
}

func (d *DB) shardTimes(ctx context.Context) ([]time.Time, error) {
	if !d.Sharded() {
		return nil, nil
	}
	type shard struct {
		LocalTime time.Time `bson:"localTime"`
	}
	shards, err := Aggregate[shard](ctx, d, d.Signals, options.Aggregate(), bson.M{"$collStats": bson.M{}})
	return seq.Map(shards, func(s shard) time.Time { return s.LocalTime }), err
}

// StepSince returns how far the clock has jumped since an earlier reading, measured against
// monotonic time. It returns zero if the round trips and ordinary drift can explain the difference.
func (c Clocks) StepSince(earlier Clocks) time.Duration {
	least, most := c.asked.Sub(earlier.answered), c.answered.Sub(earlier.asked)
	allowed := ClockTolerance + most/1000
	moved := c.Time.Sub(earlier.Time)
	if least-allowed <= moved && moved <= most+allowed {
		return 0
	}
	return (moved - (least+most)/2).Round(time.Millisecond)
}
