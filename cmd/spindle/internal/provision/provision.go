// Package provision makes a database ready for use, from a server that may
// still be starting.
package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/migrations"
	"github.com/signal-spindle/spindle/store"
)

// A Plan says what to do besides applying the schema.
type Plan struct {
	// Wait bounds the wait for a server that can take writes.
	Wait time.Duration
	// ReplicaSet, if set, is the host and port on which to initiate a set of one.
	ReplicaSet string
	// Shard shards the signals, and spreads Queues besides those that have signals.
	Shard  bool
	Queues []string
}

// Run carries out plan on the database of cfg, and returns that database's name.
func Run(ctx context.Context, cfg store.Config, plan Plan) (string, error) {
	cfg.SkipMigrate = false
	uri, err := connstring.ParseAndValidate(cfg.URI)
	if err != nil {
		return "", migrate(ctx, cfg) // the store can say why without quoting a password
	}
	name := cmp.Or(cfg.Database, uri.Database, defaults.Database)

	starting, cancel := context.WithTimeout(ctx, plan.Wait)
	defer cancel()
	notice := time.AfterFunc(2*time.Second, func() {
		// The driver's hosts are left out: they are a part of the password if that has a bare @.
		cfg.Logger.Info().Stringer("atMost", plan.Wait).Msg("waiting for MongoDB")
	})
	defer notice.Stop()
	if plan.ReplicaSet != "" {
		if err := initReplicaSet(starting, cfg.URI, plan.ReplicaSet); err != nil {
			return "", err
		}
	}
	client, err := mongo.Connect(options.Client().ApplyURI(cfg.URI))
	if err != nil {
		return "", err
	}
	defer disconnect(ctx, client)
	if err := await(starting, client, true); err != nil {
		return "", err
	}
	notice.Stop()

	if err := migrate(ctx, cfg); err != nil {
		return name, err
	}
	if plan.Shard {
		return name, migrations.Shard(ctx, client.Database(name), plan.Queues...)
	}
	// A store opens even if an index cannot be built, so that operators can clear the way.
	return name, migrations.Apply(ctx, client.Database(name))
}

func migrate(ctx context.Context, cfg store.Config) error {
	st, err := store.Open(ctx, cfg)
	if err != nil {
		return err
	}
	return st.Close(ctx)
}

// initReplicaSet connects directly, whatever uri says: a set that does not
// exist yet cannot be discovered.
func initReplicaSet(ctx context.Context, uri, hostPort string) error {
	opts := options.Client().ApplyURI(uri).SetDirect(true)
	opts.ReplicaSet = nil
	client, err := mongo.Connect(opts)
	if err != nil {
		return fmt.Errorf("a replica set of one needs a URI with one host: %w", err)
	}
	defer disconnect(ctx, client)
	if err := await(ctx, client, false); err != nil {
		return err
	}
	return migrations.InitReplicaSet(ctx, client, hostPort)
}

// await returns once a server answers, even with a refusal. With primary, it
// also waits out an election, as the driver does not on a direct connection.
func await(ctx context.Context, client *mongo.Client, primary bool) error {
	hello := options.RunCmd().SetReadPreference(readpref.PrimaryPreferred())
	for answered := false; ; {
		reply, err := client.Database("admin").RunCommand(ctx, bson.M{"hello": 1}, hello).Raw()
		writable, _ := reply.Lookup("isWritablePrimary").BooleanOK()
		answered = answered || err == nil
		switch {
		case errors.Is(ctx.Err(), context.Canceled):
			return context.Cause(ctx)
		case err == nil && (writable || !primary):
			return nil
		case err != nil && !mongo.IsTimeout(err) && !mongo.IsNetworkError(err):
			return err
		case pace.Sleep(ctx, 250*time.Millisecond):
		case answered:
			return nil // the store will say what is wrong with it
		default:
			return fmt.Errorf("%w: %w", store.ErrUnreachable, err)
		}
	}
}

func disconnect(ctx context.Context, client *mongo.Client) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = client.Disconnect(ctx) // nothing is left to store
}
