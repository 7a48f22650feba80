package store_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
)

func TestAScopeHidesTheSignalsOfOtherQueues(t *testing.T) {
	t.Parallel()
	r, scope := open(t), store.Scope{"a", "b"}
	like := func(queue string) store.Request {
		return store.Request{Queue: queue, Kind: "k", Fingerprint: "f", Labels: store.Labels{"l": "v"}, Payload: []byte("7")}
	}
	a, foreign, b := r.failed(like("a")).ID, r.failed(like("c")).ID, r.failed(like("b")).ID
	for _, filter := range []store.Filter{
		{}, inPhases(store.Failed), {Kind: "k"}, {Fingerprint: "f"}, {Labels: store.Labels{"l": "v"}}, {Worker: "w"},
		{Payload: "7"}, {LastError: "no use"}, {IDs: []string{a, foreign, b}},
	} {
		for want, within := range map[int]store.Scope{2: scope, 1: {"b"}, 0: {}} {
			filter.Scope, filter.Queue = within, ""
			assert.Equal(t, []string{b, a}[:want], r.listIDs(filter), "%+v", filter)
			assert.EqualValues(t, want, r.matches(filter).Signals, "%+v", filter)
			filter.Queue = "c"
			assert.Empty(t, r.listIDs(filter), "%+v", filter)
		}
	}

	for _, filter := range []store.Filter{{IDs: []string{foreign}}, {Kind: "k"}, {Labels: store.Labels{"l": "v"}}, {Fingerprint: "f"}, {}} {
		filter.Scope, filter.Text = store.Scope{"empty"}, "absent"
		page, err := r.List(t.Context(), filter, "", 0)
		require.NoError(t, err)
		assert.Equal(t, store.Page{Signals: []store.Signal{}, Scan: &store.Scan{}}, page, "a scan of %+v", filter)
	}

	examined := func() int {
		page, err := r.List(t.Context(), store.Filter{Scope: scope, Labels: store.Labels{"l": "theirs"}, Text: "absent"}, "", 0)
		require.NoError(t, err)
		return page.Scan.Examined
	}
	before := examined()
	r.submitN(100, func(int) store.Request { return store.Request{Queue: "d", Labels: store.Labels{"l": "theirs"}} })
	assert.Equal(t, before, examined())

	requireInvalid(t, second(r.Act(t.Context(), store.Decision{Action: store.ActionRetry, Filter: store.Filter{Scope: scope}})), "the filter")
	named := func(id string) store.Report {
		return r.act(store.Decision{Action: store.ActionRetry, Scope: scope, Seen: []store.Sighting{{ID: id}}})
	}
	assert.Equal(t, named("01JD3Z8Q4N5X6Y7Z8A9BCDEFGH"), named(foreign))
	assert.Equal(t, []int{2, 0, 0}, counts(r.act(store.Decision{Action: store.ActionRetry, Scope: scope, All: true})))
	r.retry(foreign)
	assert.Len(t, r.audit(store.AuditFilter{Scope: scope}), 2)
	assert.Empty(t, r.audit(store.AuditFilter{Scope: scope, Signal: foreign}))
	assert.Empty(t, r.audit(store.AuditFilter{Scope: scope, Queue: "c"}))
}

func TestAScopeGuardsOtherQueuesAndTheirSchedules(t *testing.T) {
	t.Parallel()
	r := open(t)
	in := func(name, queue string) store.Schedule {
		return store.Schedule{Name: name, Every: time.Hour, Request: store.Request{Queue: queue}}
	}
	require.NoError(t, second(r.SetSchedule(t.Context(), in("theirs", "c"))))
	try := func(d store.Decision) error {
		d.Scope = store.Scope{"a"}
		return second(r.Act(t.Context(), d))
	}
	for _, action := range []store.Action{store.ActionPause, store.ActionResume, store.ActionSetLimits} {
		require.ErrorIs(t, try(store.Decision{Action: action, Queues: []string{"a", "c"}}), store.ErrOutOfScope)
	}
	for _, action := range []store.Action{store.ActionPauseSchedule, store.ActionResumeSchedule, store.ActionRunSchedule, store.ActionRemoveSchedule} {
		require.ErrorIs(t, try(store.Decision{Action: action, Schedule: in("theirs", "a")}), store.ErrNoSchedule)
	}
	require.ErrorIs(t, try(store.Decision{Action: store.ActionSetSchedule, Schedule: in("theirs", "a")}), store.ErrOutOfScope)
	require.ErrorIs(t, try(store.Decision{Action: store.ActionSetSchedule, Schedule: in("ours", "c")}), store.ErrOutOfScope)
	assert.Equal(t, 1, r.audited())
	require.NoError(t, try(store.Decision{Action: store.ActionSetSchedule, Schedule: in("ours", "a")}))

	require.NoError(t, second(r.RunSchedule(t.Context(), "theirs")))
	moved, err := r.SetSchedule(t.Context(), in("theirs", "a"))
	require.NoError(t, err)
	assert.Empty(t, moved.LastSignal)
}

func TestStatsWithinAScopeSayNothingOfOtherQueues(t *testing.T) {
	t.Parallel()
	r := open(t)
	r.spinning(store.Request{Queue: "a"})
	r.spinning(store.Request{Queue: "c"})
	r.reclaim(r.spinning(store.Request{Queue: "c", MaxAttempts: 1}))
	r.checkIn("w", 0, "a", "c")
	r.checkIn("theirs", 0, "c")

	whole := r.stats()
	stats := whole.Within(store.Scope{"a"})
	assert.Equal(t, whole.Queues[:1], stats.Queues)
	assert.Equal(t, []store.WorkerStats{{
		WorkerInfo: store.WorkerInfo{ID: "w", Queues: []string{"a"}}, LastHeartbeat: whole.Workers[0].LastHeartbeat, Pulse: store.PulseAlive, ClaimsHeld: 1,
	}}, stats.Workers)
	assert.Equal(t, []string{"a", "c"}, whole.Workers[0].Queues, "others may share the whole")
	for want, scope := range []store.Scope{{"a"}, {"a", "c"}} {
		intervals, err := r.ActivityIn(t.Context(), scope, time.Hour, 2)
		require.NoError(t, err)
		assert.EqualValues(t, want, intervals[0].Reclaimed+intervals[1].Reclaimed)
	}
}

func TestASessionLastsUntilItIsEndedOrItsTimeIsUp(t *testing.T) {
	t.Parallel()
	r, ctx := open(t), t.Context()
	has := func(key string) bool {
		found, err := r.HasSession(ctx, key)
		require.NoError(t, err)
		return found
	}
	require.NoError(t, r.BeginSession(ctx, "long", time.Hour))
	require.NoError(t, r.BeginSession(ctx, "short", time.Millisecond))
	r.until("the short one is over", func() bool { return !has("short") })
	assert.True(t, has("long"))
	require.NoError(t, r.another().EndSession(ctx, "long"))
	assert.False(t, has("long"))
}
