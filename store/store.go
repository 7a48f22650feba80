package store

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/metrics"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/migrations"
	"github.com/signal-spindle/spindle/store/internal/batch"
)

// A Store is a handle on one database of signals. It is safe for concurrent
// use, and a process should share one: concurrent calls are cheaper together.
type Store struct {
	cfg      Config
	client   *mongo.Client
	db       *mongo.Database
	signals  *mongo.Collection
	topology topology

	clock       clock
	submissions batch.Group[Request, submitted]
	completions batch.Group[*Claim, error]
	heads       heads
	counts      counts
	lockMetrics *metrics.Locks
	unblocking  atomic.Bool

	// open ends at Close, which then waits for chores.
	open     context.Context
	shut     context.CancelFunc
	choresMu sync.Mutex
	chores   sync.WaitGroup
}

type topology int

const (
	standalone topology = iota
	replicaSet
	sharded
)

// Open connects to the database and brings its schema up to date.
func Open(ctx context.Context, cfg Config) (*Store, error) { return open(ctx, cfg, options.Client()) }

func open(ctx context.Context, cfg Config, driver *options.ClientOptions) (*Store, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	lockMetrics, err := metrics.NewLocks(cfg.Registerer)
	if err != nil {
		return nil, wrap("register metrics", err)
	}
	s := &Store{cfg: cfg.withDefaults(), client: cfg.Client, lockMetrics: lockMetrics}
	var uriDatabase string
	if s.client == nil {
		if s.client, uriDatabase, err = connect(cfg.URI, driver); err != nil {
			return nil, err
		}
	}
	s.db = schema.Durable(s.client, cmp.Or(cfg.Database, uriDatabase, schema.DefaultDatabase))
	s.signals = s.db.Collection(schema.Signals)
	s.open, s.shut = context.WithCancel(context.Background())
	s.submissions = batch.Group[Request, submitted]{Run: s.submitTogether, Size: insertChunk, Parallel: 2}
	s.completions = batch.Group[*Claim, error]{Run: s.completeTogether, Size: maxBatch, Parallel: 2, Expect: func(c *Claim) int { return c.peers }}

	if err := s.prepare(ctx); err != nil {
		_ = s.Close(ctx)
		return nil, err
	}
	return s, nil
}

func (s *Store) prepare(ctx context.Context) error {
	server, err := s.awaitPrimary(ctx)
	if err != nil {
		return err
	}
	if server.MaxWireVersion < wireVersion70 {
		return errors.New("this MongoDB server is too old: Spindle needs 7.0 or later")
	}
	s.topology = server.topology()

	if !s.cfg.SkipMigrate {
		// Longer than one command, since a step may build an index.
		ctx, cancel := context.WithTimeout(ctx, 30*s.cfg.OpTimeout)
		defer cancel()
		return migrations.Apply(ctx, s.db)
	}
	ctx, done := s.op(ctx)
	defer done()
	return migrations.Check(ctx, s.db)
}

// Close stores the last counts for the reclaim rate, and disconnects unless the
// client is the caller's. Stop whatever uses the store first.
func (s *Store) Close(ctx context.Context) error {
	s.choresMu.Lock()
	s.shut()
	s.choresMu.Unlock()
	s.chores.Wait()

	// Detached, because a deferred Close is often given a context that has ended.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), min(s.cfg.OpTimeout, 2*time.Second))
	defer cancel()
	err := wrap("store the last counts", s.flushCounts(ctx))
	if s.cfg.Client == nil {
		if failed := s.client.Disconnect(ctx); !errors.Is(failed, mongo.ErrClientDisconnected) {
			err = errors.Join(err, wrap("disconnect", failed))
		}
	}
	return err
}

// Ping returns nil if the database can take a majority write now. It makes one:
// a primary that has lost its majority goes on answering reads.
func (s *Store) Ping(ctx context.Context) error {
	ctx, done := s.op(ctx)
	defer done()
	_, err := s.db.Collection(schema.Meta).UpdateByID(ctx, "schema", bson.M{"$inc": bson.M{"pings": int64(1)}})
	return wrap("write to MongoDB", err)
}

// op gives one command a deadline of its own: without one, a lost majority
// would block it for ever.
func (s *Store) op(ctx context.Context) (_ context.Context, done func()) {
	if !joined(ctx) {
		ctx = apart(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, s.cfg.OpTimeout)
	slow := time.AfterFunc(suspectAfter, s.unblock)
	return ctx, func() {
		slow.Stop()
		cancel()
	}
}

// chore runs do in the background, until Close at the latest.
func (s *Store) chore(do func(ctx context.Context)) {
	s.choresMu.Lock()
	defer s.choresMu.Unlock()
	if s.open.Err() == nil {
		s.chores.Go(func() { do(s.open) })
	}
}
