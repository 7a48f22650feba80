package store_test

import (
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"

	"github.com/signal-spindle/spindle/store"
)

// modelPace is so slow that a trial gets its burst and no more.
var modelPace = store.Pace{Starts: 1, Per: time.Hour}

// heldBack reports whether a limit or a throttle forbids a claim of s now.
func (m *model) heldBack(s *modelSignal) bool {
	var seats, starts, groupSeats, groupStarts int
	for _, c := range slices.Concat(m.claims, m.spent) {
		seat := 0
		if c.of.claim == c {
			seat = 1
		}
		seats, starts = seats+seat, starts+1
		if s.req.Group != "" && c.of.req.Group == s.req.Group {
			groupSeats, groupStarts = groupSeats+seat, groupStarts+1
		}
	}
	reached := func(n, limit int) bool { return limit > 0 && n >= limit }
	return m.throttled[""] || m.throttled[s.req.Group] ||
		reached(seats, m.limits.Concurrency) || reached(groupSeats, m.limits.GroupConcurrency) ||
		reached(starts, m.limits.Burst) || reached(groupStarts, m.limits.GroupBurst)
}

// behindHeldBack reports whether s may be in its target's line behind a signal that is held back. A claim wakes it for a later one.
func (m *model) behindHeldBack(s *modelSignal) bool {
	return s.req.Target != "" && slices.ContainsFunc(m.signals, func(other *modelSignal) bool {
		return other.phase == store.Pending && other.req.Target == s.req.Target && m.heldBack(other)
	})
}

// setRates comes before the first claim, so that every claim counts.
func (x *trial) setRates(t *rapid.T) {
	if rapid.Bool().Draw(t, "has a rate") {
		x.limits.Rate, x.limits.Burst = modelPace, rapid.IntRange(1, 6).Draw(t, "burst")
	}
	if rapid.IntRange(0, 3).Draw(t, "has a group rate") == 3 {
		x.limits.GroupRate, x.limits.GroupBurst = modelPace, rapid.IntRange(1, 4).Draw(t, "group burst")
	}
	x.setConcurrency(t)
}

// setConcurrency may go below the claims that are out. It gives back none of a rate's starts.
func (x *trial) setConcurrency(t *rapid.T) {
	if !x.limited {
		t.Skip()
	}
	x.limits.Concurrency, x.limits.GroupConcurrency = rapid.IntRange(0, 3).Draw(t, "concurrency"), rapid.IntRange(0, 2).Draw(t, "group concurrency")
	require.NoError(t, x.r.SetLimits(x.ctx, x.queue, x.limits))
	if x.limits == (store.Limits{}) {
		clear(x.throttled)
	}
}

// throttle holds a group, or else the queue, until the limits are cleared.
func (x *trial) throttle(t *rapid.T) {
	c := recent(t, x.claims)
	if !x.limited || c.ended == "snooze" || c.of.req.Group == "" && rapid.IntRange(0, 3).Draw(t, "spares the queue") < 3 {
		t.Skip()
	}
	phase, err := x.r.Throttle(x.ctx, c.Claim, time.Hour)
	if c.of.claim != c {
		require.ErrorIs(t, err, store.ErrClaimLost)
		return
	}
	require.NoError(t, err)
	x.end(c.of, "snooze")
	c.ended, c.left, x.throttled[c.of.req.Group] = "snooze", c.of.phase, true
	require.Equal(t, c.left, phase)
	x.r.set(bson.M{"runAt": ago(time.Second)}, c.of.id) // so that only the throttle holds it back
}

// fill claims until nothing is left to have, so a seat that was lost shows.
func (x *trial) fill(t *rapid.T) {
	for before := -1; before < len(x.claims); {
		before = len(x.claims)
		x.claim(t)
	}
}

// explain asks why a signal waits, and how full the queue is.
func (x *trial) explain(t *rapid.T) {
	s := recent(t, x.signals)
	got, err := x.r.Get(x.ctx, s.id)
	require.NoError(t, err)
	reason, err := x.r.HeldBack(x.ctx, got)
	require.NoError(t, err)
	require.Equal(t, s.phase == store.Pending && x.heldBack(s), reason != "", "the reason is %q", reason)

	status, err := x.r.Limits(x.ctx, x.queue)
	require.NoError(t, err)
	require.Equal(t, x.limits, status.Limits)
	if x.limits.Concurrency > 0 {
		require.Len(t, slices.DeleteFunc(slices.Clone(x.claims), func(c *modelClaim) bool { return c.of.claim != c }), status.Claims)
	}
}
