package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
)

// A spindlePeer is a pool with its default settings.
type spindlePeer struct{ fingerprints bool }

func (p spindlePeer) drain(ctx context.Context, jobs int) (result, error) {
	db, err := startMongo(ctx)
	if err != nil {
		return result{}, err
	}
	defer db.close()
	st, err := store.Open(ctx, store.Config{URI: db.server.URI(), Database: "peers"})
	if err != nil {
		return result{}, err
	}
	defer st.Close(ctx)
	if err := p.fill(ctx, st, jobs); err != nil {
		return result{}, err
	}

	spun := newTally[string](jobs)
	pool, err := worker.New(st, worker.Config{Concurrency: slots}, worker.HandlerFunc(func(_ context.Context, spin *worker.Spin) error {
		spun.record(spin.ID)
		return nil
	}))
	if err != nil {
		return result{}, err
	}
	poolCtx, stop := context.WithCancel(ctx)
	var running errgroup.Group
	rate, err := spun.rate(ctx, func() error {
		running.Go(func() error { return pool.Run(poolCtx) })
		return nil
	}, func() (bool, error) {
		page, err := st.List(ctx, store.Filter{Phases: []store.Phase{store.Processing}}, "", 1)
		return len(page.Signals) > 0, err
	})
	stop()
	if err := cmp.Or(running.Wait(), err); err != nil {
		return result{}, err
	}

	completed, err := db.client.Database("peers").Collection(schema.Signals).CountDocuments(ctx, bson.M{"phase": store.Completed, "fence": 1})
	about := fmt.Sprintf(`Spindle from this checkout, on %s
  Concurrency %d, and otherwise the defaults.
  Every write waits for a majority, with the journal: %t. A slot is held until its completion is stored.`,
		db.about, slots, db.majorityIsJournaled)
	return result{rate, about}, cmp.Or(err, spun.verify(int(completed)))
}

func (p spindlePeer) fill(ctx context.Context, st *store.Store, jobs int) error {
	for from := 0; from < jobs; from += fillChunk {
		reqs := make([]store.Request, min(fillChunk, jobs-from))
		for i := range reqs {
			reqs[i].Payload = payload(from + i)
			if p.fingerprints {
				reqs[i].Fingerprint = "alert/" + strconv.Itoa(from+i)
			}
		}
		if _, err := st.SubmitBatch(ctx, reqs); err != nil {
			return err
		}
	}
	return nil
}
