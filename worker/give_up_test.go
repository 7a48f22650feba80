package worker_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
)

func nothing(context.Context) (int, error) { return 0, nil }

// handlersWrites are the calls that make a write which the handler's context does not cancel.
var handlersWrites = map[string]worker.HandlerFunc{
	"a checkpoint": func(ctx context.Context, spin *worker.Spin) error { return spin.SaveCheckpoint(ctx, 1) },
	"a step": func(ctx context.Context, spin *worker.Spin) error {
		_, err := worker.Step(ctx, spin, "s", nothing)
		return err
	},
	"a once step": func(ctx context.Context, spin *worker.Spin) error {
		_, err := worker.StepOnce(ctx, spin, "s", nothing)
		return err
	},
}

// patientBehindLink returns a store whose commands may take an hour. It calls sending with the context of each.
func (w *world) patientBehindLink(sending func(context.Context)) (*store.Store, *testdb.Link) {
	link := testdb.Proxy(w)
	client, err := mongo.Connect(options.Client().ApplyURI(link.URI()).SetMonitor(&event.CommandMonitor{
		Started: func(ctx context.Context, _ *event.CommandStartedEvent) { sending(ctx) },
	}))
	require.NoError(w, err)
	w.Cleanup(func() { _ = client.Disconnect(context.Background()) })
	return w.open(store.Config{Client: client, SkipMigrate: true, OpTimeout: time.Hour}), link
}

// handlersKey marks the contexts that derive from a handler's.
type handlersKey struct{}

func TestNoWriteKeepsAHandlerFromStoppingBeforeAReclaim(t *testing.T) {
	for name, write := range handlersWrites {
		t.Run(name, func(t *testing.T) {
			w, returned := newWorld(t), make(chan error, 1)
			st, link := w.patientBehindLink(func(ctx context.Context) {
				if ctx.Value(handlersKey{}) != nil {
					deadline, _ := ctx.Deadline()
					assert.Less(t, time.Until(deadline), brisk.ReclaimAfter)
				}
			})
			defer link.Restore()
			w.run(st, worker.Config{Timing: brisk}, func(ctx context.Context, spin *worker.Spin) error {
				if spin.Fence > 1 {
					return nil
				}
				link.Cut()
				err := write(context.WithValue(ctx, handlersKey{}, true), spin)
				returned <- err
				return err
			})
			w.submit(store.Request{})
			require.Error(t, receive(w, returned))
		})
	}
}

func TestAHandlerThatKnowsItsClaimIsLostWaitsForNoWrite(t *testing.T) {
	w, began, returned := newWorld(t), make(chan struct{}), make(chan error, 1)
	st, link := w.patientBehindLink(func(context.Context) {})
	defer link.Restore()
	patient := brisk
	patient.ReclaimAfter = time.Hour // so that only a heartbeat ends the handler's context
	w.run(st, worker.Config{Timing: patient}, func(ctx context.Context, spin *worker.Spin) error {
		close(began)
		<-ctx.Done()
		link.Cut()
		err := spin.SaveCheckpoint(ctx, 1)
		returned <- err
		return err
	})
	id := w.submit(store.Request{})
	receive(w, began)
	_, err := testdb.Client(t).Database(w.database).Collection(schema.Signals).UpdateByID(t.Context(), id, bson.M{"$set": bson.M{"token": "another's"}})
	require.NoError(t, err)
	assert.ErrorIs(t, receive(w, returned), worker.ErrClaimLost)
}
