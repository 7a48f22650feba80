package workertest_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
	"github.com/signal-spindle/spindle/worker/workertest"
)

// chargeAll follows up with a charge for each order that a dependency gave.
var chargeAll = worker.HandlerFunc(func(ctx context.Context, spin *worker.Spin) error {
	orders, err := worker.InputsOf[order](ctx, spin)
	if err != nil {
		return err
	}
	for _, o := range orders {
		if err := spin.FollowUp(ctx, charge.Request(o)); err != nil {
			return err
		}
	}
	return nil
})

func TestFollowUpsAreReportedOnlyWithTheCompletion(t *testing.T) {
	inputs := workertest.Completed(t, order{ID: 1}, order{ID: 2})
	report := workertest.RunAfter(t, chargeAll, store.Request{}, inputs, workertest.CrashBeforeCompletion())
	assert.Empty(t, report.FollowUps)

	report = report.Again()
	assert.Equal(t, store.Completed, report.Phase)
	assert.Equal(t, []store.Request{charge.Request(order{ID: 1}), charge.Request(order{ID: 2})}, report.FollowUps)
	assert.Equal(t, store.Completed, workertest.Run(t, newShop(), report.FollowUps[1]).Phase)

	assert.Empty(t, workertest.Run(t, chargeAll, store.Request{}).FollowUps)
	assert.NoError(t, chargeAll(t.Context(), &worker.Spin{}))
}

func TestAnInputThatDoesNotFitFailsForGoodByName(t *testing.T) {
	for want, input := range map[string]store.Input{
		"it is Failed, after: no stock":  {Phase: store.Failed, Error: "no stock"},
		"it is Cancelled":                {Phase: store.Cancelled},
		"it was dropped: it is too long": {Phase: store.Completed, OutputDropped: "it is too long"},
		"it has none":                    {Phase: store.Completed},
		"it is null":                     {Phase: store.Completed, Output: []byte(`null`)},
		"the field id is a JSON string":  {Phase: store.Completed, Output: []byte(`{"id":"7"}`)},
	} {
		input.ID, input.Ref = "X", "second"
		report := workertest.RunAfter(t, chargeAll, store.Request{}, append(workertest.Completed(t, order{}), input))
		assert.Equal(t, store.Failed, report.Phase, want)
		assert.ErrorContains(t, report.Err, `dependency 2 ("second", signal X): `+want)
	}
}

func TestACallWithABadFollowUpAddsNone(t *testing.T) {
	report := workertest.Run(t, worker.HandlerFunc(func(ctx context.Context, spin *worker.Spin) error {
		assert.NoError(t, spin.FollowUp(ctx, store.Request{Ref: "a"}))
		for _, bad := range []store.Request{{Priority: 101}, {Ref: "a"}} {
			assert.True(t, worker.IsPermanent(spin.FollowUp(ctx, store.Request{Ref: "b"}, bad)), "%+v", bad)
		}
		return spin.FollowUp(ctx, store.Request{Ref: "b", After: []string{"a"}})
	}), store.Request{})
	require.NoError(t, report.Err)
	assert.Equal(t, []store.Request{{Ref: "a"}, {Ref: "b", After: []string{"a"}}}, report.FollowUps)
}
