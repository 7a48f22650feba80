package bench

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store"
)

// dryRunQueues is more than the server will merge in order by itself.
const dryRunQueues = 250

// dryRun measures the keys that a bulk action examines, at two sizes: the cost of a signal must not grow with their number.
func (r *run) dryRun(ctx context.Context) error {
	return r.inScratch(ctx, func(s scratch) error {
		stored := 0
		for _, n := range []int{r.Signals / 10, r.Signals} {
			r.say("a dry run of %d signals over %d queues", n, dryRunQueues)
			if err := s.spread(ctx, stored, n); err != nil {
				return err
			}
			stored = n
			reads, err := r.readsOfDryRun(ctx, s, n)
			if err != nil {
				return err
			}
			keys, err := s.keysExamined(ctx, reads)
			if err != nil {
				return err
			}
			r.report.addChecked(fmt.Sprintf("Dry run over %d queues, %d signals", dryRunQueues, n), float64(keys)/float64(n), "keys/signal", atMost(3))
		}
		return nil
	})
}

// spread submits the signals with these numbers to the queues in turn.
func (s scratch) spread(ctx context.Context, from, to int) error {
	for ; from < to; from += submitChunk {
		reqs := make([]store.Request, min(submitChunk, to-from))
		for i := range reqs {
			reqs[i] = store.Request{Queue: queue + strconv.Itoa((from+i)%dryRunQueues), Payload: payload}
		}
		if _, err := s.store.SubmitBatch(ctx, reqs); err != nil {
			return err
		}
	}
	return nil
}

// readsOfDryRun returns the commands on signals of a dry run that cancels all n.
func (r *run) readsOfDryRun(ctx context.Context, s scratch, n int) (reads []bson.Raw, err error) {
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
	summary, err := st.CancelAll(ctx, store.Filter{Phases: []store.Phase{store.Pending}}, true)
	if err == nil && summary.Changed != n {
		err = fmt.Errorf("of %d signals, the dry run found %d", n, summary.Changed)
	}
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
