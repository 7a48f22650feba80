package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A scheduleDocument is a stored schedule.
type scheduleDocument struct {
	Name string `bson:"_id"`
	// Revision is new with each write, and each write names the one that it was decided on.
	Revision string        `bson:"revision"`
	Spec     scheduleSpec  `bson:"spec"`
	State    scheduleState `bson:"state"`
	// CheckAt is when the distributor next looks at it. It is missing during a pause.
	CheckAt time.Time `bson:"checkAt,omitempty"`
	// Size is that of the payload, so that a page can be bounded before it is read.
	Size int `bson:"size"`

	// damage says why the document cannot be decoded, if it cannot.
	damage error
}

// A scheduleSpec is what a user has set.
type scheduleSpec struct {
	Timing  scheduleTiming `bson:",inline"`
	Missed  MissedPolicy   `bson:"missed"`
	Overlap OverlapPolicy  `bson:"overlap"`

	Queue         string          `bson:"queue"`
	Kind          string          `bson:"kind,omitempty"`
	Labels        Labels          `bson:"labels,omitempty"`
	Payload       json.RawMessage `bson:"payload"`
	Target        string          `bson:"target,omitempty"`
	Group         string          `bson:"group,omitempty"`
	Priority      int             `bson:"priority,omitempty"`
	Delay         time.Duration   `bson:"delay,omitempty"`
	MaxAttempts   int             `bson:"maxAttempts"`
	AtMostOnce    bool            `bson:"atMostOnce,omitempty"`
	StartWithin   time.Duration   `bson:"startWithin,omitempty"`
	MaxRun        time.Duration   `bson:"maxRun,omitempty"`
	NeedsApproval bool            `bson:"needsApproval,omitempty"`
}

// A scheduleTiming is the part of a spec that says when the ticks are.
type scheduleTiming struct {
	Cron  string        `bson:"cron,omitempty"`
	Every time.Duration `bson:"every,omitempty"`
	Zone  string        `bson:"zone"`
}

// A scheduleState is how far a schedule has got. Its exported twin is [ScheduleStatus].
type scheduleState struct {
	Paused bool `bson:"paused,omitempty"`
	// NextAt is the first tick that has not been dealt with.
	NextAt time.Time `bson:"nextAt,omitempty"`
	// Through is the last that has. No tick up to it comes again, whatever the clock or an edit does.
	Through time.Time `bson:"through,omitempty"`
	// Backlog holds the missed ticks that wait their turn, oldest first.
	Backlog []tickSpan `bson:"backlog,omitempty"`
	// BacklogSignal identifies the last signal that came from the backlog.
	BacklogSignal string `bson:"backlogSignal,omitempty"`
	// Runs identifies the latest signals that were not known to have ended.
	Runs []string `bson:"runs,omitempty"`
	// RanAt is when the run that the backlog waits for was made.
	RanAt time.Time `bson:"ranAt,omitempty"`

	LastAt     time.Time `bson:"lastAt,omitempty"`
	LastSignal string    `bson:"lastSignal,omitempty"`
	Fired      int64     `bson:"fired"`
	Missed     int64     `bson:"missed"`
	Overlapped int64     `bson:"overlapped"`
	ExtraRuns  int64     `bson:"extraRuns,omitempty"`
	Trouble    string    `bson:"trouble,omitempty"`
}

// A tickSpan is Count ticks in a row, from First to Last.
type tickSpan struct {
	First time.Time `bson:"first"`
	Last  time.Time `bson:"last"`
	Count int64     `bson:"count"`
}

func specOf(s Schedule) scheduleSpec {
	r := s.Request
	return scheduleSpec{
		Timing: scheduleTiming{s.Cron, s.Every, s.Zone}, Missed: s.Missed, Overlap: s.Overlap,
		Queue: r.Queue, Kind: r.Kind, Labels: r.Labels, Payload: r.Payload, Target: r.Target, Group: r.Group,
		Priority: r.Priority, Delay: r.Delay, MaxAttempts: r.MaxAttempts, AtMostOnce: r.AtMostOnce,
		StartWithin: r.StartWithin, MaxRun: r.MaxRun, NeedsApproval: r.NeedsApproval,
	}
}

func (d *scheduleDocument) schedule() Schedule {
	s := d.Spec
	return Schedule{
		Name: d.Name, Cron: s.Timing.Cron, Every: s.Timing.Every, Zone: s.Timing.Zone, Missed: s.Missed, Overlap: s.Overlap,
		Request: Request{
			Queue: s.Queue, Kind: s.Kind, Labels: s.Labels, Payload: s.Payload, Target: s.Target, Group: s.Group,
			Priority: s.Priority, Delay: s.Delay, MaxAttempts: s.MaxAttempts, AtMostOnce: s.AtMostOnce,
			StartWithin: s.StartWithin, MaxRun: s.MaxRun, NeedsApproval: s.NeedsApproval,
		},
	}
}

// request returns what d submits for a tick, or for a run outside its ticks if tick is zero.
func (d *scheduleDocument) request(tick time.Time) Request {
	r := d.schedule().Request
	r.schedule, r.scheduledFor = d.Name, tick
	return r
}

func (d *scheduleDocument) status() ScheduleStatus {
	st := d.State
	status := ScheduleStatus{
		Schedule: d.schedule(), Paused: st.Paused, NextAt: st.NextAt, LastAt: st.LastAt, LastSignal: st.LastSignal,
		Fired: st.Fired, MissedTicks: st.Missed, Overlapped: st.Overlapped, Backlog: st.backlogged(), ExtraRuns: st.ExtraRuns, Trouble: st.Trouble,
	}
	if d.damage != nil {
		status.Trouble = d.damage.Error()
	}
	return status
}

func (st scheduleState) backlogged() (n int64) {
	for _, span := range st.Backlog {
		n += span.Count
	}
	return n
}

// unchanged matches d as long as nobody has written to it since it was read.
func (d *scheduleDocument) unchanged() bson.M {
	if d.Revision == "" { // only damage does that
		return bson.M{"_id": d.Name, "revision": bson.M{"$not": bson.M{"$gt": ""}}}
	}
	return bson.M{"_id": d.Name, "revision": d.Revision}
}

func decodeSchedule(raw bson.Raw) *scheduleDocument {
	d := new(scheduleDocument)
	err := bson.Unmarshal(raw, d)
	if err == nil && !d.State.Paused && d.State.NextAt.IsZero() {
		err = errors.New("it has no next tick")
	}
	if err != nil {
		return &scheduleDocument{
			Name: db.StringAt(raw, "_id"), Revision: db.StringAt(raw, "revision"), State: salvageState(raw),
			damage: invalid("schedule", "is damaged, so set it again or remove it: %v", err),
		}
	}
	return d
}

// salvageState returns the state of a damaged schedule, for its repair to keep. If the damage is in the state, only a pause is kept.
func salvageState(raw bson.Raw) (st scheduleState) {
	if err := raw.Lookup("state").Unmarshal(&st); err != nil {
		paused, _ := raw.Lookup("state", "paused").BooleanOK()
		return scheduleState{Paused: paused}
	}
	return st
}

func (s *Store) schedules() *mongo.Collection { return s.db.Collection(schema.Schedules) }

// loadSchedules reads those of the named schedules that exist. It sees only what no election can undo.
func (s *Store) loadSchedules(ctx context.Context, names ...string) ([]*scheduleDocument, error) {
	raws, err := db.Find[bson.Raw](ctx, s.db, s.db.Confirmed(schema.Schedules), bson.M{"_id": expr.In(names)})
	return seq.Map(raws, decodeSchedule), err
}

func (s *Store) loadSchedule(ctx context.Context, name string) (*scheduleDocument, error) {
	if err := checkScheduleName(name); err != nil {
		return nil, err
	}
	found, err := s.loadSchedules(ctx, name)
	switch {
	case err != nil:
		return nil, err
	case len(found) == 0:
		return nil, ErrNoSchedule
	}
	return found[0], nil
}

// aboutSchedule says what is being done to which schedule, for an error.
func aboutSchedule(verb, name string) string { return fmt.Sprintf("%s schedule %.128q", verb, name) }
