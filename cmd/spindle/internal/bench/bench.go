// Package bench measures a deployment, in scratch databases that it removes.
//
// Absolute figures say more about the machine than about Spindle, so each run
// also measures the bare driver, and the targets are ratios within one run.
package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/migrations"
	"github.com/signal-spindle/spindle/store"
)

// Config says what to measure.
type Config struct {
	// URI points at the deployment. No database that exists there is touched.
	URI string
	// Signals sizes the main drain. The other cases scale with it.
	Signals int
	// Cases is some of [Cases], or empty for all but "backlog" and "payloads", which take minutes.
	Cases []string
	// Worker is the command line of a program that calls [Work].
	Worker []string
	// Progress is told what is being measured.
	Progress io.Writer
}

// MinSignals keeps every case large enough to run.
const MinSignals = 1000

type benchmark struct {
	name string
	run  func(*run, context.Context) error
}

var benchmarks = []benchmark{
	{"drain", (*run).drainBatched},
	{"single", (*run).drainSingly},
	{"processes", (*run).drainInProcesses},
	{"targets", (*run).drainTargets},
	{"lines", (*run).drainLines},
	{"failures", (*run).drainFailures},
	{"retries", (*run).drainRetries},
	{"snoozes", (*run).drainSnoozes},
	{"reclaim", (*run).reclaim},
	{"bulk", (*run).actInBulk},
	{"output", (*run).drainWithOutputs},
	{"backlog", (*run).drainBacklog},
	{"payloads", (*run).largePayloads},
	{"submit", (*run).submit},
	{"latency", (*run).latency},
	{"await", (*run).awaitLatency},
	{"gateway", (*run).gateway},
	{"heartbeat", (*run).heartbeat},
	{"idle", (*run).idle},
	{"waiters", (*run).idleWaiters},
	{"dryrun", (*run).dryRun},
	{"queues", (*run).idleQueues},
	{"polls", (*run).besidePolls},
	{"waiting", (*run).behindWaiters},
}

// Cases names the cases, in the order that they run.
func Cases() (names []string) {
	for _, b := range benchmarks {
		names = append(names, b.name)
	}
	return names
}

// Validate reports whether [Run] would accept c.
func (c Config) Validate() error {
	for _, name := range c.Cases {
		if !slices.Contains(Cases(), name) {
			return fmt.Errorf("there is no case %q; there are %s", name, strings.Join(Cases(), ", "))
		}
	}
	if c.Signals < MinSignals {
		return fmt.Errorf("the number of signals must be %d or more, not %d", MinSignals, c.Signals)
	}
	return nil
}

// A run is one call of Run.
type run struct {
	Config
	client *mongo.Client
	report Report

	// Several cases are compared with these, which are measured when first needed.
	naiveRate float64
	main      *drained
}

// Run measures the cases one at a time. It fails if a signal spins twice or not at all.
func Run(ctx context.Context, cfg Config) (Report, error) {
	if err := cfg.Validate(); err != nil {
		return Report{}, err
	}
	r := &run{Config: cfg}
	// A store is opened first, because it explains a bad URI or an absent server clearly.
	name := scratchName()
	first, err := store.Open(ctx, store.Config{URI: cfg.URI, Database: name, SkipMigrate: true})
	if !errors.Is(err, migrations.ErrSchemaOlder) {
		if err == nil {
			err = errors.Join(fmt.Errorf("the scratch database %s exists already", name), first.Close(ctx))
		}
		return Report{}, err
	}
	r.client, err = mongo.Connect(options.Client().ApplyURI(cfg.URI))
	if err != nil {
		return Report{}, err
	}
	defer func() { _ = r.client.Disconnect(context.WithoutCancel(ctx)) }()
	if err := r.describe(ctx); err != nil {
		return Report{}, err
	}

	for _, b := range benchmarks {
		if slices.Contains(cfg.Cases, b.name) || len(cfg.Cases) == 0 && b.name != "backlog" && b.name != "payloads" {
			if err := b.run(r, ctx); err != nil {
				return r.report, fmt.Errorf("%s: %w", b.name, err)
			}
		}
	}
	return r.report, nil
}

func (r *run) describe(ctx context.Context) error {
	var server struct {
		Version string `bson:"version"`
		SetName string `bson:"setName"`
		Msg     string `bson:"msg"`
	}
	for _, command := range []string{"buildInfo", "hello"} {
		if err := r.client.Database("admin").RunCommand(ctx, bson.M{command: 1}).Decode(&server); err != nil {
			return err
		}
	}
	r.report = Report{MongoDB: server.Version, Topology: standalone, Cores: runtime.NumCPU(), Signals: r.Signals}
	if server.SetName != "" {
		r.report.Topology = "replica set"
	} else if server.Msg == "isdbgrid" {
		r.report.Topology = "sharded cluster"
	}
	return nil
}

const standalone = "standalone"

func (r *run) say(format string, args ...any) { fmt.Fprintf(r.Progress, format+"\n", args...) }
