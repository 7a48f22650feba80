package store_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/internal/testdb/proxy"
	"github.com/signal-spindle/spindle/store"
)

// duplicateBeforeEachCommand is the worst storm: it lands a duplicate of req before every command
// that tap sees, unless the signal is locked by then.
func (r *rig) duplicateBeforeEachCommand(tap *tap, req store.Request) {
	tap.before(func(bson.Raw) bool {
		ctx, session := begin(r.t)
		defer session.EndSession(ctx)
		count := bson.M{"$inc": bson.M{"deduplication.occurrenceCount": 1}}
		if second(r.signals().UpdateOne(ctx, bson.M{"fingerprint": req.Fingerprint, "phase": store.Processing}, count)) == nil {
			_ = session.CommitTransaction(ctx)
		}
		return false
	})
	r.t.Cleanup(func() { tap.before(nil) })
}

func TestAClaimEndsDuringAStorm(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		end  func(direct, far *rig, c *store.Claim)
		want store.Phase
	}{
		"failure":    {func(_, far *rig, c *store.Claim) { far.fail(c, forGood) }, store.Failed},
		"completion": {func(_, far *rig, c *store.Claim) { far.complete(c) }, store.Completed},
		"reclaim":    {func(r, far *rig, c *store.Claim) { r.abandon(c); far.sweep() }, store.Timeout},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, req, link := open(t), store.Request{Fingerprint: "f", MaxAttempts: 1}, testdb.Proxy(t)
			r.failed(req) // so that there is a streak
			far, tap := r.tapped(onURI(link.URI()))
			c := r.spinning(req)
			link.Delay(10 * time.Millisecond)
			r.duplicateBeforeEachCommand(tap, req)
			tc.end(r, far, c)
			signal := r.get(c.Signal.ID)
			assert.Equal(t, tc.want, signal.Phase)
			assert.Greater(t, signal.Deduplication.OccurrenceCount, int64(1))
		})
	}
}

func TestCompleteWithStoresBothOrNeither(t *testing.T) {
	t.Parallel()
	direct, link := open(t), testdb.Proxy(t)
	client := callersClient(t, link.URI(), options.Client())
	r, payments := direct.another(onClient(client)), client.Database(direct.db.Name()).Collection("payments")
	require.NoError(t, direct.db.CreateCollection(t.Context(), payments.Name()))
	pay := func(ctx context.Context) error { return second(payments.InsertOne(ctx, bson.M{})) }
	paid := func() int64 {
		n, err := payments.CountDocuments(t.Context(), bson.M{})
		require.NoError(t, err)
		return n
	}
	c, declined := r.spinning(flaky), errors.New("declined")

	requireInvalid(t, direct.CompleteWith(t.Context(), c, pay), "Client")
	assert.Equal(t, declined, r.CompleteWith(t.Context(), c, func(ctx context.Context) error { require.NoError(t, pay(ctx)); return declined }))
	assert.Panics(t, func() {
		_ = r.CompleteWith(t.Context(), c, func(ctx context.Context) error { require.NoError(t, pay(ctx)); panic(declined) })
	})
	assert.Zero(t, paid())
	assert.False(t, direct.isLocked(c))

	lost := []<-chan struct{}{link.DropReply(proxy.Command("insert"))}
	for range 3 { // more than the driver repeats by itself
		lost = append(lost, link.DropReply(proxy.Command("commitTransaction")))
	}
	require.NoError(t, r.CompleteWith(t.Context(), c, func(ctx context.Context) error {
		c.SetOutput([]byte(`"paid"`))
		return pay(ctx)
	}))
	for _, reply := range lost {
		requireLost(t, reply)
	}
	assert.JSONEq(t, `"paid"`, string(r.get(c.Signal.ID).Output))
	assert.ErrorIs(t, r.CompleteWith(t.Context(), c, pay), store.ErrAlreadyCompleted)

	former := r.spinning(store.Request{})
	r.reclaim(former)
	assert.ErrorIs(t, r.CompleteWith(t.Context(), former, pay), store.ErrClaimLost)
	assert.EqualValues(t, 1, paid())
}

// timingOut is a context whose cancellation reads as its deadline, so that a test can choose the moment.
type timingOut struct{ context.Context }

func (c timingOut) Err() error {
	if c.Context.Err() != nil {
		return context.DeadlineExceeded
	}
	return nil
}

// A handler that stayed in the call for a command's whole timeout could return beside its signal's next spin.
func TestCompleteWithEndsWithItsContextOnADeadLink(t *testing.T) {
	t.Parallel()
	declined := errors.New("declined")
	for command, tc := range map[string]struct{ work, want error }{
		"commitTransaction": {nil, context.DeadlineExceeded}, // which is worth retrying, as a cancellation is not
		"abortTransaction":  {declined, declined},
	} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			direct, link, tap := open(t), testdb.Proxy(t), new(tap)
			r := byClient(direct, link.URI(), tap.driver(), func(c *store.Config) { c.OpTimeout = time.Hour })
			defer link.Restore()
			c, returned := r.spinning(store.Request{}), make(chan error, 1)
			ctx, giveUp := context.WithCancel(t.Context())
			defer giveUp()
			tap.before(func(sent bson.Raw) bool {
				if name, _ := nameOf(sent); name != command {
					return false
				}
				abandoned := bson.M{"killSessions": bson.A{slices.Clone(sent.Lookup("lsid").Document())}}
				t.Cleanup(func() { assert.NoError(t, direct.db.RunCommand(context.Background(), abandoned).Err()) })
				link.Cut()
				giveUp()
				return true
			})
			go func() { returned <- r.CompleteWith(timingOut{ctx}, c, func(context.Context) error { return tc.work }) }()
			direct.until("the call returns", func() bool { return len(returned) > 0 })
			require.ErrorIs(t, <-returned, tc.want)
			require.Error(t, ctx.Err(), "the link was never cut")
			assert.Equal(t, store.Processing, direct.get(c.Signal.ID).Phase)
		})
	}
}

func TestCompleteWithFreesItsSignalAfterItsDeadline(t *testing.T) {
	t.Parallel()
	direct := open(t)
	r := byClient(direct, testdb.URI(t), options.Client())
	c := r.spinning(store.Request{})
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	err := r.CompleteWith(ctx, c, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.False(t, direct.isLocked(c))
}
