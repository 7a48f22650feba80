package worker_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
)

func (w *world) ofKind(kind string) (found []store.Signal) {
	for signal, err := range w.store.All(w.Context(), store.Filter{}) {
		require.NoError(w, err)
		if signal.Kind == kind {
			found = append(found, signal)
		}
	}
	return found
}

// fanOut returns n parts, each with its number as its payload, and their join.
func fanOut(n int) []store.Request {
	join := store.Request{Kind: "join", Queue: "joins"}
	var reqs []store.Request
	for i := range n {
		reqs = append(reqs, store.Request{Kind: "part", Ref: fmt.Sprint(i), Payload: fmt.Append(nil, i)})
		join.After = append(join.After, fmt.Sprint(i))
	}
	return append(reqs, join)
}

func TestOnlyTheSpinThatCompletesFansOut(t *testing.T) {
	w := newWorld(t)
	w.run(w.store, worker.Config{Queues: []string{"default", "joins"}}, func(ctx context.Context, spin *worker.Spin) error {
		switch spin.Kind {
		case "part":
			return spin.SetOutput(spin.Payload)
		case "join":
			numbers, err := worker.InputsOf[int](ctx, spin)
			return errors.Join(err, spin.SetOutput(numbers))
		}
		for _, req := range fanOut(3) {
			assert.NoError(t, spin.FollowUp(ctx, req))
		}
		if spin.Attempt == 1 {
			return errors.New("the first attempt fails")
		}
		return nil
	})
	parent := w.submit(store.Request{})
	w.await(parent, store.Completed)
	assert.Len(t, w.ofKind("part"), 3)
	joins := w.ofKind("join")
	require.Len(t, joins, 1)
	assert.Equal(t, parent, joins[0].FollowUpOf)
	assert.JSONEq(t, `[0, 1, 2]`, string(w.await(joins[0].ID, store.Completed).Output))
}

func TestInputsRideOutAnOutageAndRepeatNone(t *testing.T) {
	const parts = 70 // several pages
	w := newWorld(t)
	stored, err := w.store.SubmitBatch(t.Context(), fanOut(parts))
	require.NoError(t, err)
	w.run(w.store, worker.Config{}, succeed)

	st, link := w.behindLink()
	w.run(st, worker.Config{Queues: []string{"joins"}}, func(ctx context.Context, spin *worker.Spin) error {
		read := 0
		for input, err := range spin.Inputs(ctx) {
			if err != nil {
				return err
			}
			assert.Equal(t, stored[read].ID, input.ID)
			if read++; read == 1 {
				link.Cut()
				go func() { // a read that begins now fails no sooner than the pool's next
					defer link.Restore()
					for range 2 {
						_, err := st.Get(context.Background(), spin.ID)
						assert.Error(t, err)
					}
				}()
			}
		}
		return spin.SetOutput(read)
	})
	join := w.await(stored[parts].ID, store.Completed)
	assert.Equal(t, fmt.Sprint(parts), string(join.Output))
	assert.Equal(t, 1, join.Attempt)
}

func TestFollowUpsGoWithAHandlersOwnTransaction(t *testing.T) {
	w := newWorld(t)
	st := w.open(store.Config{Client: testdb.Client(t)})
	refusals := make(chan error, 3)
	w.run(st, worker.Config{}, func(ctx context.Context, spin *worker.Spin) error {
		next := store.Request{Kind: "next", Queue: "later"}
		assert.NoError(t, spin.FollowUp(ctx, next))
		_, err := worker.Step(ctx, spin, "a", func(ctx context.Context) (bool, error) { return true, spin.FollowUp(ctx, next) })
		refusals <- err
		err = spin.CompleteWith(ctx, func(ctx context.Context) error {
			refusals <- spin.FollowUp(ctx, next)
			return nil
		})
		refusals <- spin.FollowUp(ctx, next)
		return err
	})
	w.await(w.submit(store.Request{}), store.Completed)
	assert.ErrorContains(t, receive(w, refusals), "inside a step")
	assert.ErrorContains(t, receive(w, refusals), "inside a transaction")
	assert.ErrorContains(t, receive(w, refusals), "before the signal is completed")
	assert.Len(t, w.ofKind("next"), 1)
}
