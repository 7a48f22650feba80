package store_test

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/internal/mongod"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/internal/testdb/proxy"
	"github.com/signal-spindle/spindle/store"
)

// withOwnServer returns a rig, and a switch that keeps its server from confirming what it writes.
func withOwnServer(t *testing.T) (_ *rig, server *mongod.Server, holdConfirmations func(hold bool)) {
	server = testdb.Server(t, mongod.Config{Args: []string{"--setParameter", "enableTestCommands=1"}})
	client := callersClient(t, server.URI(), options.Client())
	r := (&rig{t: t, db: schema.Durable(client, "spindle")}).another(onURI(server.URI()))
	return r, server, func(hold bool) {
		failPoint := bson.D{{Key: "configureFailPoint", Value: "disableSnapshotting"}, {Key: "mode", Value: map[bool]string{true: "alwaysOn", false: "off"}[hold]}}
		require.NoError(t, client.Database("admin").RunCommand(t.Context(), failPoint).Err())
		if !hold { // a write moves the majority's point on
			require.NoError(t, second(r.Submit(t.Context(), store.Request{Queue: "other"})))
		}
	}
}

func TestAListingOfOnePhaseIsNotBehindGet(t *testing.T) {
	t.Parallel()
	r, _, holdConfirmations := withOwnServer(t)
	c := r.spinning(store.Request{})

	holdConfirmations(true)
	completed := make(chan error, 1)
	go func() { completed <- r.Complete(context.Background(), c) }()
	r.until("the completion", func() bool { return r.get(c.Signal.ID).Phase == store.Completed })

	for _, name := range []string{"", queue} {
		for phase, want := range map[store.Phase]int{store.Processing: 0, store.Completed: 1} {
			page, err := r.List(t.Context(), store.Filter{Queue: name, Phases: []store.Phase{phase}}, "", 10)
			require.NoError(t, err)
			assert.Len(t, page.Signals, want, "%s in %q", phase, name)
		}
	}
	holdConfirmations(false)
	require.NoError(t, <-completed)
}

func TestAFoundClaimTakesNothingFromAnEndingThatIsRolledBack(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	r, _, holdConfirmations := withOwnServer(t)
	sent := r.submit(store.Request{})
	claims := r.claim(store.ClaimRequest{Worker: "first"})
	signals, it := r.db.Collection(schema.Signals), bson.M{"_id": sent.ID}
	confirmed, err := signals.FindOne(ctx, it).Raw()
	require.NoError(t, err)

	// A primary that is cut off takes the release, and the next claim.
	holdConfirmations(true)
	var writes errgroup.Group
	awaitPhase := func(phase store.Phase) {
		r.until(string(phase), func() bool { return r.get(sent.ID).Phase == phase })
	}
	writes.Go(func() error { return second(r.Release(ctx, claims[0], "")) })
	awaitPhase(store.Pending)
	writes.Go(func() error { return second(r.Claim(ctx, store.ClaimRequest{Queue: queue, Worker: "second"})) })
	awaitPhase(store.Processing)
	found, err := r.FindClaim(ctx, sent.ID, claims[0].Token)
	holdConfirmations(false)
	require.NoError(t, errors.Join(err, writes.Wait()))

	// Its successor has neither, and takes the repeat of the release.
	require.NoError(t, second(signals.ReplaceOne(ctx, it, confirmed)))
	require.NoError(t, second(r.Release(ctx, found, "")))
	signal := r.get(sent.ID)
	require.Len(t, signal.History, 1)
	assert.Equal(t, int64(1), signal.History[0].Fence)
	assert.Equal(t, "first", signal.History[0].Worker)
}

func TestARepeatedCompletionWaitsForAMajority(t *testing.T) {
	t.Parallel()
	r, server, holdConfirmations := withOwnServer(t)
	hasty := r.another(onClient(callersClient(t, server.URI(), options.Client())), func(c *store.Config) { c.OpTimeout = time.Second })
	c := r.spinning(store.Request{})
	require.NoError(t, r.FollowUp(t.Context(), c, store.Request{Queue: "next"}))

	holdConfirmations(true)
	var first errgroup.Group
	first.Go(func() error { return r.Complete(t.Context(), c) })
	r.until("the completion", func() bool { return r.get(c.Signal.ID).Phase == store.Completed })
	assert.Error(t, hasty.Complete(t.Context(), c))
	completeWith := func() error { return hasty.CompleteWith(t.Context(), c, func(context.Context) error { return nil }) }
	err := completeWith()
	assert.True(t, err != nil && !errors.Is(err, store.ErrAlreadyCompleted), err)

	holdConfirmations(false)
	require.NoError(t, first.Wait())
	require.NoError(t, r.Complete(t.Context(), c))
	require.ErrorIs(t, completeWith(), store.ErrAlreadyCompleted)
}

func TestAnEndingThatOvertakesAReadIsNotTakenForConfirmed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		overtakes func(context.Context, *rig, *store.Claim) error
		check     func(*testing.T, *rig, *store.Claim)
	}{
		"release": {
			func(ctx context.Context, r *rig, c *store.Claim) error { return second(r.Release(ctx, c, "")) },
			func(t *testing.T, r *rig, c *store.Claim) { assert.Error(t, second(r.Release(t.Context(), c, ""))) },
		},
		"heartbeat": {
			func(ctx context.Context, r *rig, c *store.Claim) error { return r.Complete(ctx, c) },
			func(t *testing.T, r *rig, c *store.Claim) { assert.Equal(t, store.ClaimHeld, r.heartbeat(c)[0]) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, server, holdConfirmations := withOwnServer(t)
			link, err := proxy.Listen(server.Addr())
			require.NoError(t, err)
			t.Cleanup(link.Close)
			slow := r.another(onURI(link.URI()), func(c *store.Config) { c.OpTimeout = 5 * time.Second })
			claim := r.spinning(store.Request{})
			r.cancel(claim.Signal.ID) // so that an ending's first write misses, and it reads
			current, err := r.FindClaim(t.Context(), claim.Signal.ID, claim.Token)
			require.NoError(t, err)

			reading := make(chan struct{})
			held, letRead := context.WithCancel(t.Context())
			defer letRead()
			link.Set(proxy.Trap{
				Request: func(command []byte) bool {
					return proxy.Command("find")(command) && bytes.Contains(command, []byte(claim.Signal.ID))
				},
				Spring: func([]byte) bool {
					close(reading)
					<-held.Done()
					return true
				},
			})
			var calls errgroup.Group
			checked := make(chan struct{})
			go func() {
				defer close(checked)
				c.check(t, slow, claim)
			}()
			select {
			case <-reading:
			case <-checked:
				require.Fail(t, "it did not read the signal")
			}
			holdConfirmations(true)
			calls.Go(func() error { return c.overtakes(t.Context(), r, current) })
			r.until("the ending", func() bool { return r.get(claim.Signal.ID).Phase != store.Processing })
			letRead()
			<-checked
			holdConfirmations(false)
			require.NoError(t, calls.Wait())
		})
	}
}

func TestAnAcknowledgementThatIsRolledBackDoesNotOutrankACancel(t *testing.T) {
	t.Parallel()
	r := open(t)
	c := r.spinning(store.Request{AtMostOnce: true})
	found, err := r.FindClaim(t.Context(), c.Signal.ID, c.Token)
	require.NoError(t, err)
	r.set(bson.M{"acknowledged": false, "attempt": 0}, c.Signal.ID)
	r.cancel(c.Signal.ID)
	require.ErrorIs(t, second(r.Acknowledge(t.Context(), found, time.Minute)), store.ErrCancelled)
}
