package store_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/testdb/proxy"
)

// A tap records the commands that a client sends.
type tap struct {
	mu       sync.Mutex
	commands []bson.Raw
	trip     func(command bson.Raw) (done bool)
}

// tapped opens one more store on r's database, by URI as in production. It is [rig.patient].
func (r *rig) tapped(opts ...option) (*rig, *tap) {
	r.t.Helper()
	tap := new(tap)
	return r.anotherWith(tap.driver(), opts...).patient(), tap
}

// patient keeps r from taking a slow write for one that is held up, so that the machine's load changes none of its commands.
func (r *rig) patient() *rig {
	r.SetExtraPatience(time.Hour)
	return r
}

func (tap *tap) driver() *options.ClientOptions {
	return options.Client().SetMonitor(&event.CommandMonitor{Started: tap.started})
}

// callersClient connects a client for Config.Client, on which batches use no transaction.
func callersClient(t *testing.T, uri string, driver *options.ClientOptions) *mongo.Client {
	t.Helper()
	client, err := mongo.Connect(options.Client().ApplyURI(uri), driver)
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Disconnect(context.Background()) })
	return client
}

// An opener opens one more store on r's database, through uri and with driver's options.
type opener func(r *rig, uri string, driver *options.ClientOptions, opts ...option) *rig

func byURI(r *rig, uri string, driver *options.ClientOptions, opts ...option) *rig {
	return r.anotherWith(driver, append(opts, onURI(uri))...)
}

func byClient(r *rig, uri string, driver *options.ClientOptions, opts ...option) *rig {
	return r.another(append(opts, onClient(callersClient(r.t, uri, driver)))...)
}

// onEitherClient runs a test on the store's own client, and on a caller's. It tells
// the test whether the store will write its batches in transactions.
func onEitherClient(t *testing.T, test func(t *testing.T, open opener, transactions bool)) {
	t.Parallel()
	t.Run("own client", func(t *testing.T) {
		t.Parallel()
		test(t, byURI, !blank(t).routed())
	})
	t.Run("caller's client", func(t *testing.T) {
		t.Parallel()
		test(t, byClient, false)
	})
}

// named returns those of commands that have this name.
func named(name string, commands []bson.Raw) []bson.Raw {
	return slices.DeleteFunc(slices.Clone(commands), func(command bson.Raw) bool { return command.Index(0).Key() != name })
}

func inTransaction(command bson.Raw) bool { return !command.Lookup("autocommit").IsZero() }

func (tap *tap) started(_ context.Context, e *event.CommandStartedEvent) {
	tap.mu.Lock()
	defer tap.mu.Unlock()
	if len(e.Command) == 0 { // redacted, as authentication is
		return
	}
	tap.commands = append(tap.commands, slices.Clone(e.Command))
	if tap.trip != nil && tap.trip(e.Command) {
		tap.trip = nil
	}
}

// beforeWrite calls do just before the next write to a signal is sent, which
// decides a race: the store has made up its mind, and do lands first.
func (tap *tap) beforeWrite(do func()) {
	tap.before(func(command bson.Raw) bool {
		if writesSignals(command) {
			do()
		}
		return writesSignals(command)
	})
}

// before shows trip each command before it is sent, until trip is done.
func (tap *tap) before(trip func(command bson.Raw) (done bool)) {
	tap.mu.Lock()
	defer tap.mu.Unlock()
	tap.trip = trip
}

// during returns the commands that were sent while do ran.
func (tap *tap) during(do func()) []bson.Raw {
	take := func() (commands []bson.Raw) {
		tap.mu.Lock()
		defer tap.mu.Unlock()
		commands, tap.commands = tap.commands, nil
		return commands
	}
	take()
	do()
	return take()
}

// nameOf returns a command's name, and its collection if it has one. The
// command may have more bytes after it, as it does in a proxy's hands.
func nameOf(command bson.Raw) (name, collection string) {
	first := command.Index(0)
	collection, _ = first.Value().StringValueOK()
	return first.Key(), collection
}

func isWrite(name string) bool {
	return name == "insert" || name == "update" || name == "findAndModify" || name == "delete"
}

func writesSignals(command []byte) bool {
	name, collection := nameOf(command)
	return isWrite(name) && collection == schema.Signals && !proxy.Probe(command)
}
