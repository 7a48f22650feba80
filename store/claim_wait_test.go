package store_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
)

func TestWaitWakesForAnotherProcessesWork(t *testing.T) {
	t.Parallel()
	producer := open(t)
	for name, arrange := range map[string]func(*rig, store.Request) (makeWork func()){
		"insert": func(r *rig, req store.Request) func() { return func() { r.submit(req) } },
		"upsert": func(r *rig, req store.Request) func() { req.Fingerprint = "f"; return func() { r.submit(req) } },
		"release": func(r *rig, req store.Request) func() {
			c := r.claimed(req)
			return func() { r.release(c) }
		},
		"target": func(r *rig, req store.Request) func() {
			req.Target = "t"
			c := r.spinning(req)
			r.submit(req)
			r.claim(store.ClaimRequest{Queue: req.Queue})
			return func() { r.complete(c) }
		},
	} {
		producer.run(name, func(t *testing.T, r *rig) {
			makeWork, consumer := arrange(r, store.Request{Queue: name}), r.another()
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			// A second waiter keeps the stream open, so that no reopening gives a hint.
			go func() {
				for ctx.Err() == nil {
					consumer.Wait(ctx, "unused", time.Hour)
				}
			}()
			consumer.Wait(ctx, name, 2*time.Second) // returns as the stream opens
			makeWork()
			consumer.Wait(ctx, name, time.Hour)
			require.NoError(t, ctx.Err())
			assert.Len(t, consumer.claim(store.ClaimRequest{Queue: name}), 1)
		})
	}
}

func TestWaitPollsWhenTheDatabaseIsAway(t *testing.T) {
	t.Parallel()
	r, link := open(t).throughProxy()
	link.Cut()
	defer link.Restore()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	r.Wait(ctx, queue, tick)
	assert.NoError(t, ctx.Err())
}
