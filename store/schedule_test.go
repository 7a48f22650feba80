package store_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/signal-spindle/spindle/internal/mongod"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/store"
)

const oneDay = 24 * time.Hour

func (r *rig) scheduleDocs() *mongo.Collection { return r.db.Collection(schema.Schedules) }

func (r *rig) setSchedule(s store.Schedule) store.ScheduleStatus {
	r.t.Helper()
	status, err := r.SetSchedule(r.t.Context(), s)
	require.NoError(r.t, err)
	return status
}

func (r *rig) scheduleStatus(name string) store.ScheduleStatus {
	r.t.Helper()
	status, err := r.GetSchedule(r.t.Context(), name)
	require.NoError(r.t, err)
	return status
}

// tamper changes a stored schedule behind the store's back.
func (r *rig) tamper(name string, fields bson.M) {
	r.t.Helper()
	require.NoError(r.t, second(r.scheduleDocs().UpdateByID(r.t.Context(), name, bson.M{"$set": fields})))
}

// behind sets s as a daily schedule of which n ticks are due, the last of them late by so much. It returns those ticks.
func (r *rig) behind(s store.Schedule, n int, late time.Duration) (store.Schedule, []time.Time) {
	r.t.Helper()
	last := time.Now().UTC().Add(-late).Truncate(time.Second)
	s.Cron = fmt.Sprintf("%d %d %d * * *", last.Second(), last.Minute(), last.Hour())
	r.setSchedule(s)
	ticks := make([]time.Time, n)
	for i := range ticks {
		ticks[i] = last.Add(-time.Duration(n-1-i) * oneDay)
	}
	r.tamper(s.Name, bson.M{"state.nextAt": ticks[0], "checkAt": ticks[0]})
	return s, ticks
}

// justDue is behind by one tick, which is not missed.
func (r *rig) justDue(s store.Schedule) (store.Schedule, []time.Time) {
	return r.behind(s, 1, 2*time.Second)
}

func (r *rig) fireSchedules() store.Firing {
	r.t.Helper()
	firing, err := r.FireSchedules(r.t.Context())
	require.NoError(r.t, err)
	return firing
}

// nextFiring fires until something becomes of a tick.
func (r *rig) nextFiring() (f store.ScheduleFiring) {
	r.t.Helper()
	r.until("a tick is dealt with", func() bool {
		for _, f = range r.fireSchedules().Schedules {
			return true
		}
		return false
	})
	return f
}

// firedTicks returns the tick of each signal that a schedule has made, oldest signal first.
func (r *rig) firedTicks(name string) (ticks []time.Time) {
	r.t.Helper()
	cursor, err := r.signals().Aggregate(r.t.Context(), []bson.M{{"$match": bson.M{"schedule": name}}, {"$sort": bson.M{"_id": 1}}})
	require.NoError(r.t, err)
	var signals []store.Signal
	require.NoError(r.t, cursor.All(r.t.Context(), &signals))
	for _, signal := range signals {
		ticks = append(ticks, signal.ScheduledFor)
	}
	return ticks
}

func TestABadScheduleIsRefusedByNameAndStoresNothing(t *testing.T) {
	t.Parallel()
	r := open(t)
	with := func(req store.Request) store.Schedule { return store.Schedule{Name: "s", Cron: "@daily", Request: req} }
	for field, schedules := range map[string][]store.Schedule{
		"name":           {{Cron: "@daily"}, {Name: "a/b", Cron: "@daily"}, {Name: "..", Cron: "@daily"}, {Name: strings.Repeat("n", 129), Cron: "@daily"}},
		"cron":           {{Name: "s"}, {Name: "s", Cron: " "}, {Name: "s", Cron: "61 * * * *"}, {Name: "s", Cron: "0 0 30 2 *"}, {Name: "s", Cron: "\xff"}},
		"every":          {{Name: "s", Cron: "@daily", Every: time.Hour}, {Name: "s", Every: -time.Hour}, {Name: "s", Every: 1500 * time.Millisecond}},
		"zone":           {{Name: "s", Cron: "@daily", Zone: "Local"}, {Name: "s", Cron: "@daily", Zone: "Mars/Olympus"}, {Name: "s", Every: oneDay, Zone: "Asia/Tokyo"}},
		"missed":         {{Name: "s", Cron: "@daily", Missed: "some"}},
		"overlap":        {{Name: "s", Cron: "@daily", Overlap: "all"}},
		"payload":        {with(store.Request{Payload: json.RawMessage("{")})},
		"fingerprint":    {with(store.Request{Fingerprint: "f"})},
		"runAt":          {with(store.Request{RunAt: time.Now()})},
		"idempotencyKey": {with(store.Request{IdempotencyKey: "k"})},
	} {
		for _, s := range schedules {
			requireInvalid(t, s.Validate(), field)
			requireInvalid(t, second(r.SetSchedule(t.Context(), s)), field)
		}
	}
	all, err := r.Schedules(t.Context())
	require.NoError(t, err)
	assert.Empty(t, all)

	for _, err := range []error{
		second(r.GetSchedule(t.Context(), "s")), second(r.RunSchedule(t.Context(), "s")),
		r.PauseSchedule(t.Context(), "s"), r.ResumeSchedule(t.Context(), "s"), r.RemoveSchedule(t.Context(), "s"),
	} {
		assert.ErrorIs(t, err, store.ErrNoSchedule)
		assert.False(t, store.Retryable(err))
	}
}

// A field that is added to Request fails here until schedules keep it or refuse it.
func TestAScheduleKeepsOrRefusesEachFieldOfARequest(t *testing.T) {
	t.Parallel()
	r := open(t)
	samples := []any{"x", []string{"x"}, 7, true, time.Minute, time.Now(), store.Labels{"$a.b": "$c"}, json.RawMessage(`{"$a": 1}`)}
	for field := range reflect.TypeFor[store.Request]().Fields() {
		if !field.IsExported() {
			continue
		}
		s := store.Schedule{Name: field.Name, Cron: "@daily"}
		value := reflect.ValueOf(&s.Request).Elem().FieldByIndex(field.Index)
		for _, sample := range samples {
			if reflect.TypeOf(sample) == field.Type {
				value.Set(reflect.ValueOf(sample))
			}
		}
		require.False(t, value.IsZero(), "there is no sample for %s", field.Name)
		if _, err := r.SetSchedule(t.Context(), s); err != nil {
			requireInvalid(t, err, strings.ToLower(field.Name[:1])+field.Name[1:])
			assert.ErrorContains(t, err, "cannot be part of a schedule")
			continue
		}
		assert.Equal(t, value.Interface(), reflect.ValueOf(r.scheduleStatus(s.Name).Request).FieldByIndex(field.Index).Interface(), field.Name)
	}
}

func TestTicksNeedNoDatabase(t *testing.T) {
	t.Parallel()
	s, from := store.Schedule{Cron: "30 2 * * *", Zone: "America/New_York"}, time.Date(2027, 3, 13, 7, 30, 0, 0, time.UTC)
	ticks, err := s.Ticks(from, 2)
	require.NoError(t, err)
	assert.Equal(t, []time.Time{time.Date(2027, 3, 14, 7, 0, 0, 0, time.UTC), time.Date(2027, 3, 15, 6, 30, 0, 0, time.UTC)}, ticks)
	requireInvalid(t, second(s.Ticks(from, 0)), "count")
	requireInvalid(t, second(store.Schedule{Cron: "@yearly"}.Ticks(from, 10_000)), "count")
}

func TestSettingAnUnchangedScheduleChangesNothing(t *testing.T) {
	t.Parallel()
	r := open(t)
	s, ticks := r.behind(store.Schedule{Name: "s", Request: store.Request{Labels: store.Labels{"a": "1", "b": "2", "c": "3"}}}, 1, time.Hour)
	spelledOut := s
	spelledOut.Cron, spelledOut.Zone, spelledOut.Missed, spelledOut.Request.Queue = " "+s.Cron, "UTC", store.MissedOnce, queue
	before, err := r.scheduleDocs().FindOne(t.Context(), bson.M{"_id": "s"}).Raw()
	require.NoError(t, err)
	assert.Equal(t, ticks[0], r.setSchedule(s).NextAt)
	assert.Equal(t, r.scheduleStatus("s"), r.setSchedule(spelledOut))
	after, err := r.scheduleDocs().FindOne(t.Context(), bson.M{"_id": "s"}).Raw()
	require.NoError(t, err)
	assert.Equal(t, before, after, "even its revision")
}

func TestAnEditKeepsADueTickUnlessItMovesTheTicks(t *testing.T) {
	t.Parallel()
	r := open(t)
	edited, ticks := r.behind(store.Schedule{Name: "edited"}, 1, time.Hour)
	edited.Request.Payload = json.RawMessage("2")
	r.setSchedule(edited)
	moved, _ := r.behind(store.Schedule{Name: "moved"}, 3, time.Hour)
	moved.Cron, moved.Every = "", 1000*oneDay
	status := r.setSchedule(moved)
	assert.EqualValues(t, 3, status.MissedTicks)
	assert.True(t, status.NextAt.After(time.Now()))

	r.fireSchedules()
	assert.Equal(t, ticks, r.firedTicks("edited"))
	assert.Empty(t, r.firedTicks("moved"))
	assert.JSONEq(t, "2", string(r.next().Signal.Payload))
}

func TestAPausedScheduleHasNoTicksButCanBeRun(t *testing.T) {
	t.Parallel()
	r := open(t)
	s, ticks := r.behind(store.Schedule{Name: "s", Missed: store.MissedAll}, 2, time.Hour)
	require.NoError(t, r.PauseSchedule(t.Context(), "s"))
	require.NoError(t, r.PauseSchedule(t.Context(), "s"))
	s.Request.Kind = "report"
	status := r.setSchedule(s)
	assert.True(t, status.Paused)
	assert.Zero(t, status.NextAt)
	assert.Equal(t, store.Firing{}, r.fireSchedules())

	result, err := r.RunSchedule(t.Context(), "s")
	require.NoError(t, err)
	signal := r.get(result.ID)
	assert.Equal(t, []any{"s", "report", time.Time{}}, []any{signal.Schedule, signal.Kind, signal.ScheduledFor})
	assert.Zero(t, r.fireSchedules().NextAt)

	require.NoError(t, r.ResumeSchedule(t.Context(), "s"))
	assert.Equal(t, ticks[1].Add(oneDay), r.fireSchedules().NextAt)
	status = r.scheduleStatus("s")
	assert.Equal(t, []any{result.ID, int64(0), int64(2)}, []any{status.LastSignal, status.Fired, status.MissedTicks})
	assert.Equal(t, 1, r.count(bson.M{}))
}

func TestAStandaloneServerRefusesSchedules(t *testing.T) {
	t.Parallel()
	server := testdb.Server(t, mongod.Config{Role: mongod.Standalone})
	r := blank(t).another(onURI(server.URI()))
	requireInvalid(t, second(r.SetSchedule(t.Context(), store.Schedule{Name: "s", Cron: "@daily"})), "schedule")
	assert.Equal(t, store.Firing{}, r.fireSchedules())
}

func TestRepairingAScheduleKeepsItsPauseAndItsCounts(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		damage bson.M
		fired  int64
	}{"spec": {bson.M{"spec": 7}, 1}, "size": {bson.M{"size": "large"}, 1}, "state": {bson.M{"state.runs": 7}, 0}} {
		r := open(t)
		s, ticks := r.justDue(store.Schedule{Name: "s"})
		r.nextFiring()
		require.NoError(t, r.PauseSchedule(t.Context(), "s"))
		r.tamper("s", c.damage)
		require.NotEmpty(t, r.scheduleStatus("s").Trouble, name)
		assert.True(t, r.scheduleStatus("s").Paused, name)

		repaired := r.setSchedule(s)
		assert.True(t, repaired.Paused, name)
		assert.Zero(t, repaired.NextAt, name)
		assert.Empty(t, repaired.Trouble, name)
		assert.Equal(t, c.fired, repaired.Fired, name)
		require.NoError(t, r.ResumeSchedule(t.Context(), "s"))
		assert.Equal(t, ticks[0].Add(oneDay), r.scheduleStatus("s").NextAt, name)
	}
}
