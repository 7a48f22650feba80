package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/mongod"
	"github.com/signal-spindle/spindle/migrations"
)

var shardNames = []string{"a", "b"}

// drainOnShards has no target. All its servers share this machine's cores, so it shows
// what sharding costs, and not what more machines would add.
func (r *run) drainOnShards(ctx context.Context) error {
	d := r.mainDrain()
	d.name = "Drain, through a mongos to 2 shards"
	var sharded drained
	main, err := r.besideMain(ctx, func() error {
		r.say("%s: %d signals", d.name, d.signals)
		return r.onCluster(ctx, func(r *run) (err error) {
			sharded, err = r.drainSpread(ctx, d)
			return err
		})
	})
	if err == nil {
		r.report.add(d.name, sharded.rate, signalsPerSecond)
		r.report.note("against a replica set", sharded.rate/main.rate, times)
	}
	return err
}

// onCluster gives use a run on a private sharded cluster, which lasts no longer so that it slows no other case.
func (r *run) onCluster(ctx context.Context, use func(*run) error) error {
	dir, err := os.MkdirTemp("", "spindle-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	var servers []*mongod.Server
	defer func() {
		for _, server := range servers {
			server.Kill() // its data is about to be removed
		}
	}()
	router, err := mongod.FormCluster(ctx, shardNames, func(cfg mongod.Config) (*mongod.Server, error) {
		cfg.Dir, cfg.Progress = filepath.Join(dir, strconv.Itoa(len(servers))), r.Progress
		server, err := mongod.Start(ctx, cfg)
		if err == nil {
			servers = append(servers, server)
		}
		return server, err
	})
	if err != nil {
		return err
	}
	sharded := &run{Config: r.Config}
	sharded.URI = router.URI()
	sharded.client, err = mongo.Connect(options.Client().ApplyURI(sharded.URI))
	if err != nil {
		return err
	}
	defer func() { _ = sharded.client.Disconnect(context.WithoutCancel(ctx)) }()
	return use(sharded)
}

// drainSpread is drain with the queue's lanes dealt out to the shards.
func (r *run) drainSpread(ctx context.Context, d drain) (result drained, err error) {
	err = r.inScratch(ctx, func(s scratch) error {
		if err := migrations.Shard(ctx, s.db, queue); err != nil {
			return err
		}
		if err := s.fill(ctx, d.signals, d.perTarget); err != nil {
			return err
		}
		result, err = r.timeDrain(ctx, s, r.Worker, d)
		if err != nil {
			return err
		}
		return s.verifySpread(ctx, d.signals)
	})
	return result, err
}

// verifySpread checks that every shard has at least two thirds of its share of the n signals.
func (s scratch) verifySpread(ctx context.Context, n int) error {
	cursor, err := s.signals.Aggregate(ctx, []bson.M{{"$collStats": bson.M{"count": bson.M{}}}})
	if err != nil {
		return err
	}
	var shards []struct {
		Shard string `bson:"shard"`
		Count int    `bson:"count"`
	}
	if err := cursor.All(ctx, &shards); err != nil {
		return err
	}
	loaded := 0
	for _, shard := range shards {
		if shard.Count >= n/len(shardNames)*2/3 {
			loaded++
		}
	}
	if loaded < len(shardNames) {
		return fmt.Errorf("the signals are not spread over %d shards: %+v", len(shardNames), shards)
	}
	return nil
}
