package main

import (
	"cmp"
	"context"
	"os"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/mongod"
)

// A mongoDB is a private replica set of one.
type mongoDB struct {
	dir    string
	server *mongod.Server
	client *mongo.Client

	about               string
	majorityIsJournaled bool
}

func startMongo(ctx context.Context) (_ *mongoDB, err error) {
	db := &mongoDB{}
	defer func() {
		if err != nil {
			db.close()
		}
	}()
	db.dir, err = os.MkdirTemp("", "spindle-peers-")
	if err != nil {
		return nil, err
	}
	db.server, err = mongod.Start(ctx, mongod.Config{Dir: db.dir, Progress: os.Stderr})
	if err != nil {
		return nil, err
	}
	db.client, err = mongo.Connect(options.Client().ApplyURI(db.server.URI()))
	if err != nil {
		return nil, err
	}
	if err := db.describe(ctx); err != nil {
		return nil, err
	}
	return db, nil
}

func (db *mongoDB) describe(ctx context.Context) error {
	var answer struct {
		Version string `bson:"version"`
		Config  struct {
			Journaled bool `bson:"writeConcernMajorityJournalDefault"`
		} `bson:"config"`
	}
	ask := func(command string) error {
		return db.client.Database("admin").RunCommand(ctx, bson.M{command: 1}).Decode(&answer)
	}
	err := cmp.Or(ask("buildInfo"), ask("replSetGetConfig"))
	db.about, db.majorityIsJournaled = "MongoDB "+answer.Version+", a replica set of one", answer.Config.Journaled
	return err
}

func (db *mongoDB) close() {
	if db.client != nil {
		_ = db.client.Disconnect(context.Background())
	}
	if db.server != nil {
		db.server.Kill()
	}
	_ = os.RemoveAll(db.dir)
}
