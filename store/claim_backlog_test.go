package store_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/store"
)

// Deep in a backlog the store reads on from its last place. That must not change
// what it is right to claim.
func TestABacklogHidesNothing(t *testing.T) {
	t.Parallel()
	r := open(t)
	elsewhere := r.another()
	longAgo := time.Now().Add(-24 * time.Hour)
	r.submitN(6000, func(i int) store.Request { return store.Request{RunAt: longAgo.Add(time.Duration(i) * time.Second)} })
	var held []*store.Claim
	for len(held) < 1500 {
		held = append(held, r.claim(store.ClaimRequest{Max: 250})...)
	}

	r.run("a higher priority goes next, however old", func(t *testing.T, r *rig) {
		r.next()
		urgent := elsewhere.submit(store.Request{Priority: 1, RunAt: longAgo.Add(-time.Hour)})
		assert.Equal(t, urgent.ID, r.next().Signal.ID)
	})
	r.run("a pause holds at once", func(t *testing.T, r *rig) {
		r.next()
		_, err := elsewhere.Pause(t.Context(), queue)
		require.NoError(t, err)
		assert.Empty(t, r.claim(store.ClaimRequest{}))
		_, err = elsewhere.Resume(t.Context(), queue)
		require.NoError(t, err)
	})
	for before := len(held); len(held) < before+1500; {
		held = append(held, r.claim(store.ClaimRequest{Max: 250})...)
	}
	r.run("what this process releases keeps its place", func(t *testing.T, r *rig) {
		r.next()
		r.release(held[0])
		assert.Equal(t, held[0].Signal.ID, r.next().Signal.ID)
	})
	r.run("what another releases does not wait for the backlog", func(t *testing.T, r *rig) {
		r.next()
		r.next()
		elsewhere.release(held[1])
		r.until("it is claimed again", func() bool { return r.next().Signal.ID == held[1].Signal.ID })
		assert.Greater(t, r.count(bson.M{"phase": store.Pending}), 2000)
	})
}
