package bench

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store"
)

// keysExaminedBy counts the keys that the reads of do examine. It must change nothing.
func (r *run) keysExaminedBy(ctx context.Context, s scratch, do func(*store.Store) error) (int64, error) {
	reads, err := r.readsOf(ctx, s, do)
	if err != nil {
		return 0, err
	}
	return s.keysExamined(ctx, reads)
}

// readsOf returns the commands on signals that do sends.
func (r *run) readsOf(ctx context.Context, s scratch, do func(*store.Store) error) (reads []bson.Raw, err error) {
	var mu sync.Mutex
	client, err := mongo.Connect(options.Client().ApplyURI(r.URI).SetMonitor(&event.CommandMonitor{
		Started: func(_ context.Context, e *event.CommandStartedEvent) {
			mu.Lock()
			defer mu.Unlock()
			collection, _ := e.Command.Lookup(e.CommandName).StringValueOK()
			if collection == schema.Signals && (e.CommandName == "find" || e.CommandName == "aggregate") {
				reads = append(reads, slices.Clone(e.Command))
			}
		},
	}))
	if err != nil {
		return nil, err
	}
	defer func() { _ = client.Disconnect(context.WithoutCancel(ctx)) }()
	st, err := store.Open(ctx, store.Config{Client: client, Database: s.db.Name()})
	if err != nil {
		return nil, err
	}
	defer st.Close(ctx)
	mu.Lock()
	reads = nil // those of Open
	mu.Unlock()
	err = do(st)
	mu.Lock()
	defer mu.Unlock()
	return slices.Clone(reads), err
}

// keysExamined has the server explain each of reads. Unlike its own counters, that needs no
// privilege, and leaves out the deployment's other users.
func (s scratch) keysExamined(ctx context.Context, reads []bson.Raw) (keys int64, err error) {
	for _, read := range reads {
		var command bson.D
		if err := bson.Unmarshal(read, &command); err != nil {
			return 0, err
		}
		command = slices.DeleteFunc(command, func(e bson.E) bool {
			return strings.HasPrefix(e.Key, "$") || slices.Contains([]string{"lsid", "readConcern", "writeConcern", "maxTimeMS"}, e.Key)
		})
		var plan explanation
		if err := s.db.RunCommand(ctx, bson.D{{Key: "explain", Value: command}, {Key: "verbosity", Value: "executionStats"}}).Decode(&plan); err != nil {
			return 0, err
		}
		n, known := plan.keys()
		if !known {
			return 0, fmt.Errorf("the server does not say how many keys a %s examines", command[0].Key)
		}
		keys += n
	}
	return keys, nil
}

// An explanation has its counts at the top, or for a pipeline in the first stage, on each shard.
type explanation struct {
	Stats *struct {
		Keys int64 `bson:"totalKeysExamined"`
	} `bson:"executionStats"`
	Stages []struct {
		Cursor explanation `bson:"$cursor"`
	} `bson:"stages"`
	Shards map[string]explanation `bson:"shards"`
}

func (e explanation) keys() (n int64, known bool) {
	switch {
	case e.Stats != nil:
		return e.Stats.Keys, true
	case len(e.Stages) > 0:
		return e.Stages[0].Cursor.keys()
	}
	for _, shard := range e.Shards {
		some, ok := shard.keys()
		n, known = n+some, known || ok
	}
	return n, known
}
