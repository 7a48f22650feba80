package store_test

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store"
)

const traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

func TestKindsAndLabelsStayText(t *testing.T) {
	t.Parallel()
	r := open(t, func(c *store.Config) { c.Traceparent = func(context.Context) string { return traceparent } })
	req := store.Request{Kind: "$kind", Labels: store.Labels{"$where": "$payload", "a.b": "", "é": "<b>"}, MaxRun: time.Minute, Fingerprint: "f", RunAgain: true}
	c := r.spinning(req)
	assert.Equal(t, req.Labels, c.Signal.Labels)
	assert.Equal(t, []string{"$kind", "1m0s", traceparent}, []string{c.Signal.Kind, c.Signal.MaxRun.String(), c.Signal.Traceparent})

	// A successor that takes a later payload must take the kind that it is meant for.
	successor := r.submit(req).ID
	for _, labels := range []store.Labels{{"$new": "$phase"}, nil} {
		req.Kind, req.Labels = "$phase", labels
		r.submit(req)
		signal := r.get(successor)
		assert.Equal(t, "$phase", signal.Kind)
		assert.Equal(t, labels, signal.Labels)
		assert.Empty(t, signal.Damage)
	}
}

func TestTheNewFieldsAreRefusedByName(t *testing.T) {
	t.Parallel()
	many := store.Labels{}
	for i := range store.MaxLabels + 1 {
		many[fmt.Sprint(i)] = ""
	}
	for field, reqs := range map[string][]store.Request{
		"kind":           {{Kind: strings.Repeat("k", 129)}, {Kind: "a\x00"}, {Kind: "\xff"}},
		"labels":         {{Labels: many}, {Labels: store.Labels{"": "v"}}, {Labels: store.Labels{"k": "\x00"}}, {Labels: store.Labels{"k": quoted(8 << 10)}}},
		"maxRun":         {{MaxRun: -1}},
		"idempotencyKey": {{IdempotencyKey: strings.Repeat("k", 513)}},
		"traceparent":    {{Traceparent: "abc"}, {Traceparent: traceparent + "\n"}, {Traceparent: traceparent + "-x"}, {Traceparent: traceparent[:36] + "0000000000000000-01"}},
		"payload":        {store.Kind[float64]{Name: "k"}.Request(math.NaN())},
	} {
		for _, req := range reqs {
			requireInvalid(t, req.Validate(), field)
		}
	}
	require.NoError(t, store.Request{Kind: strings.Repeat("k", 128), Labels: store.Labels{"k": quoted(8<<10 - 1)}, Traceparent: traceparent}.Validate())
}

// A room has what is left for each kind that is limited.
type room map[string]int

func (r room) Full() []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(r)), func(kind string) bool { return r[kind] > 0 })
}

func (r room) Take(kind string) bool {
	left, limited := r[kind]
	if limited {
		r[kind]--
	}
	return !limited || left > 0
}

func TestAClaimTakesNoMoreOfAKindThanItHasRoomFor(t *testing.T) {
	t.Parallel()
	r := open(t)
	r.submitN(60, func(i int) store.Request { return store.Request{Kind: []string{"import", "", "charge"}[i/20]} })
	claim := func(left room) (kinds []string) {
		claims, err := r.ClaimWithin(t.Context(), store.ClaimRequest{Queue: queue, Worker: "w", Max: 4}, left)
		require.NoError(t, err)
		return pluck(claims, func(c *store.Claim) string { return c.Signal.Kind })
	}
	assert.Equal(t, []string{"import", "import"}, claim(room{"import": 2}))
	assert.Equal(t, slices.Repeat([]string{"charge"}, 4), claim(room{"import": 0, "": 0}))
	require.NoError(t, second(r.Pause(t.Context(), queue)))
	assert.Empty(t, claim(room{"import": 0}))
}

func TestAKindWithNoRoomDoesNotHoldUpItsTarget(t *testing.T) {
	t.Parallel()
	r := open(t)
	ids := r.submitN(3, func(i int) store.Request {
		return store.Request{Target: "db-1", Kind: []string{"broken", "broken", "sound"}[i]}
	})
	r.release(r.claimAll(store.ClaimRequest{Max: 3})[0]) // which has parked the others
	r.until("the sound one is claimed", func() bool {
		claims, err := r.ClaimWithin(t.Context(), store.ClaimRequest{Queue: queue, Worker: "w"}, room{"broken": 0})
		require.NoError(t, err)
		return slices.Equal(idsOf(claims), ids[2:])
	})
}

func TestASignalThatUsesNoneOfThisTouchesOnlyTheSignals(t *testing.T) {
	t.Parallel()
	r, tap := open(t).tapped()
	for _, command := range tap.during(func() { r.get(r.complete(r.spinning(store.Request{}))) }) {
		_, collection := nameOf(command)
		assert.NotContains(t, []string{schema.Journal, schema.IdempotencyKeys}, collection)
		assert.False(t, inTransaction(command))
	}
}
