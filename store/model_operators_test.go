package store_test

import (
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/signal-spindle/spindle/store"
)

func (x *trial) runNow(t *rapid.T) {
	s := recent(t, x.signals)
	if i := slices.IndexFunc(x.signals, func(s *modelSignal) bool { return s.early }); i >= 0 && rapid.Bool().Draw(t, "is early") {
		s = x.signals[i]
	}
	refusal := x.actOn(t, store.ActionRunNow, s)
	if !s.early || s.phase != store.Pending && s.phase != store.Waiting {
		require.ErrorIs(t, refusal, store.ErrWrongPhase)
		return
	}
	require.NoError(t, refusal)
	s.early, s.actions = false, s.actions+1
}

func (x *trial) erase(t *rapid.T) {
	s := recent(t, x.signals)
	hasDependent := func(is func(*modelSignal) bool) bool {
		return slices.ContainsFunc(x.signals, func(d *modelSignal) bool { return slices.Contains(d.after, s) && is(d) })
	}
	switch {
	case !s.ended() || hasDependent(func(d *modelSignal) bool { return !d.ended() }):
		require.ErrorIs(t, x.actOn(t, store.ActionDelete, s), store.ErrWrongPhase)
		return
	case hasDependent(func(d *modelSignal) bool { return d.phase != store.Completed }):
		t.Skip() // the model does not follow the retry of a signal that has lost a dependency
	}
	require.NoError(t, x.actOn(t, store.ActionDelete, s))
	s.actions++
	x.deleted = append(x.deleted, s)
	x.signals = slices.DeleteFunc(x.signals, func(other *modelSignal) bool { return other == s })
	x.sightings = slices.DeleteFunc(x.sightings, func(seen modelSighting) bool { return seen.of == s })
	x.spent = append(x.spent, slices.DeleteFunc(slices.Clone(x.claims), func(c *modelClaim) bool { return c.of != s })...)
	x.claims = slices.DeleteFunc(x.claims, func(c *modelClaim) bool { return c.of == s })
	require.ErrorIs(t, x.actOn(t, store.ActionRetry, s), store.ErrNotFound)
}

func (x *trial) search(t *rapid.T) {
	filter := store.Filter{Scope: store.Scope{x.queue, "other"}, Payload: rapid.SampledFrom([]string{"1", "2", "10"}).Draw(t, "text")}
	var want, got []string
	for _, s := range x.signals {
		if strings.Contains(string(s.req.Payload), filter.Payload) {
			want = append(want, s.id)
		}
	}
	for s, err := range x.r.All(x.ctx, filter) {
		require.NoError(t, err)
		got = append(got, s.ID)
	}
	require.ElementsMatch(t, want, got)
}

func (x *trial) audit(t *rapid.T) {
	page, err := x.r.Audit(x.ctx, store.AuditFilter{Queue: x.queue}, "", 1000)
	require.NoError(t, err)
	entries := map[string]int{}
	for _, e := range page.Entries {
		entries[e.Signal]++
	}
	for _, s := range slices.Concat(x.signals, x.deleted) {
		require.Equal(t, s.actions, entries[s.id], "the entries of %s", s.id)
	}
}
