package db

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/internal/schema"
)

// New returns a DB that must be given to [DB.AwaitPrimary] before any other use.
// It fails only for a bad URI, with a message that completes "URI …".
func New(cfg Config) (*DB, error) {
	client, name := cfg.Client, cfg.Database
	if client == nil {
		parsed, err := connstring.ParseAndValidate(cfg.URI)
		if err != nil {
			return nil, badURI(cfg.URI, err)
		}
		name = cmp.Or(name, parsed.Database, defaults.Database)
		own := options.Client().ApplyURI(cfg.URI).SetAppName(clientName(name, cfg.OpTimeout, parsed.AppName)).SetRetryWrites(true)
		client, err = mongo.Connect(own, cfg.Driver)
		if err != nil {
			return nil, badURI(cfg.URI, err)
		}
	}
	d := &DB{Database: schema.Durable(client, cmp.Or(name, defaults.Database)), cfg: cfg}
	d.Signals = d.Collection(schema.Signals)
	d.lifetime, d.endLifetime = context.WithCancel(context.Background())
	return d, nil
}

// badURI explains err without quoting a password, as the driver's own message
// may. It parses the URI again with harmless credentials, and quotes that error.
func badURI(uri string, err error) error {
	if at := strings.LastIndex(uri, "@"); at >= 0 {
		scheme := ""
		if before, _, ok := strings.Cut(uri[:at], "://"); ok {
			scheme = before + "://"
		}
		err = options.Client().ApplyURI(scheme + "user:password" + uri[at:]).Validate()
		if err == nil {
			return errors.New("has a user name or password that cannot be read: percent-encode any of $ : / ? # [ ] @ %")
		}
	}
	return fmt.Errorf("is not a usable MongoDB connection string: %w", err)
}

var (
	// ErrUnreachable means that no server answered.
	ErrUnreachable = errors.New("cannot reach MongoDB")

	errTooOld     = errors.New("this MongoDB server is too old: Spindle needs 7.0 or later")
	errNotPrimary = errors.New("the MongoDB server is not a primary: name every member of its replica set in the URI, " +
		"or if the set is new, run `spindle migrate --init-replica-set HOST:PORT`")
)

const (
	// firstContact is how long AwaitPrimary waits for a database that cannot take writes.
	firstContact  = 5 * time.Second
	wireVersion70 = 21
)

// AwaitPrimary returns once the server says that it can take writes. On a direct
// connection the driver would not wait for that, but repeat a refused command
// until its deadline.
func (d *DB) AwaitPrimary(ctx context.Context) error {
	contact, cancel := context.WithTimeout(ctx, firstContact)
	defer cancel()
	for answered := false; ; answered = true {
		server, err := d.hello(contact)
		switch {
		case err == nil && server.Writable && server.MaxWireVersion < wireVersion70:
			return errTooOld
		case err == nil && server.Writable:
			d.topology = server.topology()
			return nil
		case err == nil:
			pace.Sleep(contact, 100*time.Millisecond)
		case ctx.Err() != nil || !mongo.IsTimeout(err) && !mongo.IsNetworkError(err):
			return fmt.Errorf("connect to MongoDB: %w", err)
		case answered:
			return errNotPrimary
		default:
			return fmt.Errorf("%w: %w", ErrUnreachable, err)
		}
	}
}

type topology int

const (
	standalone topology = iota
	replicaSet
	sharded
)

// Standalone reports whether the server has neither transactions nor change streams.
func (d *DB) Standalone() bool { return d.topology == standalone }

// Sharded reports whether the server is a mongos.
func (d *DB) Sharded() bool { return d.topology == sharded }

type helloReply struct {
	LocalTime      time.Time `bson:"localTime"`
	Writable       bool      `bson:"isWritablePrimary"`
	SetName        string    `bson:"setName"`
	Msg            string    `bson:"msg"`
	MaxWireVersion int       `bson:"maxWireVersion"`
}

func (r helloReply) topology() topology {
	switch {
	case r.Msg == "isdbgrid":
		return sharded
	case r.SetName != "":
		return replicaSet
	}
	return standalone
}

// hello asks the primary about itself, and sets the clock by its answer.
func (d *DB) hello(ctx context.Context) (helloReply, error) {
	// WithDeadline would read the topology, which the first hello has yet to learn.
	ctx, cancel := context.WithTimeout(WithoutSession(ctx), d.cfg.OpTimeout)
	defer cancel()
	var reply helloReply
	err := d.RunCommand(ctx, bson.M{"hello": 1}).Decode(&reply)
	if err == nil {
		d.clock.reading.Store(&reading{database: reply.LocalTime, local: time.Now()})
	}
	return reply, err
}
