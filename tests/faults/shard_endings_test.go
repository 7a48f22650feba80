//go:build faults

package faults_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/migrations"
	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/tests/internal/rig"
)

func TestFailuresDoNotWaitForAShardThatIsDown(t *testing.T) {
	const database, queue, n = "endings", "default", 60
	c, ctx := rig.Sharded(t), t.Context()
	require.NoError(t, migrations.Shard(ctx, c.Client.Database(database), queue))
	st, err := store.Open(ctx, store.Config{URI: c.URI, Database: database, OpTimeout: 15 * time.Second})
	require.NoError(t, err)
	defer st.Close(ctx)

	requests := make([]store.Request, n)
	for i := range requests {
		requests[i].Fingerprint = fmt.Sprint("f", i)
	}
	_, err = st.SubmitBatch(ctx, requests)
	require.NoError(t, err)
	claims, err := st.Claim(ctx, store.ClaimRequest{Queue: queue, Worker: "w", Max: n, Acknowledge: true})
	require.NoError(t, err)
	require.Len(t, claims, n)

	var home struct{ Primary string } // which has the streaks
	require.NoError(t, c.Client.Database("config").Collection("databases").FindOne(ctx, bson.M{"_id": database}).Decode(&home))
	isAtHome := map[*store.Claim]bool{}
	for _, claim := range claims {
		isAtHome[claim] = shardOf(t, c, database, queue, schema.LaneOf(claim.Signal.Fingerprint)) == home.Primary
	}
	each(c.Shards[otherShard[home.Primary]].Nodes, (*rig.Node).Kill)

	failing, giveUp := context.WithCancel(ctx)
	var reachable, cutOff sync.WaitGroup
	for _, claim := range claims {
		fail := func() error {
			_, err := st.Fail(failing, claim, store.Failure{Permanent: true})
			return err
		}
		if isAtHome[claim] {
			reachable.Go(func() { assert.NoError(t, fail()) })
		} else {
			cutOff.Go(func() { assert.Error(t, fail()) })
		}
	}
	reachable.Wait()
	giveUp()
	cutOff.Wait()
}

func TestAnActionOnAQueueNeedsNoOtherShard(t *testing.T) {
	const database, spread, whole = "actions", "spread", "a"
	c, ctx := rig.Sharded(t), t.Context()
	require.NoError(t, migrations.Shard(ctx, c.Client.Database(database), spread))
	st, err := store.Open(ctx, store.Config{URI: c.URI, Database: database})
	require.NoError(t, err)
	defer st.Close(ctx)
	incident := store.Request{Queue: whole, Fingerprint: "disk"}
	submitted, err := st.SubmitBatch(ctx, []store.Request{incident, {Queue: whole}})
	require.NoError(t, err)

	home := shardOf(t, c, database, whole, 0)
	each(c.Shards[otherShard[home]].Nodes, (*rig.Node).Kill)
	resolved, err := st.Resolve(ctx, incident)
	require.NoError(t, err)
	assert.Equal(t, submitted[0].ID, resolved)
	summary, err := st.CancelAll(ctx, store.Filter{Queue: whole}, false)
	require.NoError(t, err)
	assert.Equal(t, 1, summary.Changed)
}
