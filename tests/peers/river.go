package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

// A riverPeer is a River client, with the settings that bear on a drain.
type riverPeer struct {
	// unique gives each job a key in a unique index, as a fingerprint does a signal.
	unique        bool
	fetchCooldown time.Duration
	connections   int
}

type riverArgs struct {
	Pad string `json:"pad"`
}

func (riverArgs) Kind() string { return "drain" }

func (p riverPeer) drain(ctx context.Context, jobs int) (r result, err error) {
	err = withPostgres(ctx, func(url string) error {
		db, err := pgxpool.New(ctx, fmt.Sprintf("%s&pool_max_conns=%d", url, p.connections))
		if err != nil {
			return err
		}
		defer db.Close()
		r.about, err = p.describe(ctx, db)
		if err != nil {
			return err
		}
		r.rate, err = p.drainOn(ctx, db, jobs)
		return err
	})
	return r, err
}

func (p riverPeer) drainOn(ctx context.Context, db *pgxpool.Pool, jobs int) (float64, error) {
	driver, log := riverpgxv5.New(db), slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: log})
	if err != nil {
		return 0, err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return 0, err
	}

	worked, workers := newTally[int64](jobs), river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(_ context.Context, job *river.Job[riverArgs]) error {
		worked.record(job.ID)
		return nil
	}))
	client, err := river.NewClient(driver, &river.Config{
		Queues:  map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: slots}},
		Workers: workers, Logger: log, FetchCooldown: p.fetchCooldown,
	})
	if err != nil {
		return 0, err
	}
	if err := p.fill(ctx, client, jobs); err != nil {
		return 0, err
	}
	// A server that had been up for a while would have its statistics.
	if _, err := db.Exec(ctx, "VACUUM ANALYZE river_job"); err != nil {
		return 0, err
	}

	rate, err := worked.rate(ctx, func() error { return client.Start(ctx) }, func() (running bool, err error) {
		err = db.QueryRow(ctx, "SELECT EXISTS (SELECT FROM river_job WHERE state = 'running')").Scan(&running)
		return running, err
	})
	if err := cmp.Or(err, client.Stop(ctx)); err != nil {
		return 0, err
	}
	var completed int
	err = db.QueryRow(ctx, "SELECT count(*) FROM river_job WHERE state = 'completed' AND attempt = 1 AND (unique_key IS NOT NULL) = $1", p.unique).Scan(&completed)
	return rate, cmp.Or(err, worked.verify(completed))
}

func (p riverPeer) fill(ctx context.Context, client *river.Client[pgx.Tx], jobs int) error {
	opts := &river.InsertOpts{UniqueOpts: river.UniqueOpts{ByArgs: p.unique}}
	for from := 0; from < jobs; from += fillChunk {
		batch := make([]river.InsertManyParams, min(fillChunk, jobs-from))
		for i := range batch {
			var args riverArgs
			if err := json.Unmarshal(payload(from+i), &args); err != nil {
				return err
			}
			batch[i] = river.InsertManyParams{Args: args, InsertOpts: opts}
		}
		if _, err := client.InsertMany(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

func (p riverPeer) describe(ctx context.Context, db *pgxpool.Pool) (string, error) {
	var version, fsync, synchronous string
	err := db.QueryRow(ctx, "SELECT current_setting('server_version'), current_setting('fsync'), current_setting('synchronous_commit')").
		Scan(&version, &fsync, &synchronous)
	return fmt.Sprintf(`River %s with riverpgxv5, on PostgreSQL %s
  MaxWorkers %d, FetchCooldown %v, %d connections; %s; the table is analysed before the drain.
  fsync %s, synchronous_commit %s. A slot is freed before its completion is stored, so more jobs than slots can be in flight.`,
		versionOf("github.com/riverqueue/river"), version, slots, p.fetchCooldown, p.connections, strings.Join(postgresTuning, ", "), fsync, synchronous), err
}
