package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/cron"
	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
)

// SetSchedule stores a schedule, or replaces the one with its name. Setting an unchanged
// schedule writes nothing, so a program may do it at every start. An edit keeps the counts and a
// pause. If it changes Cron, Every or Zone, ticks that are due and not yet fired count as missed.
// A standalone server refuses schedules, for want of transactions.
func (s *Store) SetSchedule(ctx context.Context, schedule Schedule) (ScheduleStatus, error) {
	timetable, err := schedule.check()
	if err != nil {
		return ScheduleStatus{}, err
	}
	if s.db.Standalone() {
		return ScheduleStatus{}, invalid("schedule", "needs transactions, which a standalone MongoDB server lacks: make it a replica set, even of one member")
	}
	spec := specOf(schedule.withDefaults())
	var status ScheduleStatus
	err = s.changeSchedule(ctx, schedule.Name, func(old *scheduleDocument, now time.Time) error {
		d := scheduleDocument{Name: schedule.Name}
		if old != nil {
			d = *old
		}
		if d.damage == nil && d.Spec.equal(spec) {
			status = d.status()
			return nil
		}
		d.edit(spec, timetable, now)
		status = d.status()
		return s.replaceSchedule(ctx, old, d)
	})
	if err != nil {
		return ScheduleStatus{}, wrapSchedule("set", schedule.Name, err)
	}
	return status, nil
}

func (s scheduleSpec) equal(other scheduleSpec) bool {
	if len(s.Labels) == 0 && len(other.Labels) == 0 {
		s.Labels, other.Labels = nil, nil
	}
	a, errA := bson.Marshal(s)
	b, errB := bson.Marshal(other)
	return errA == nil && errB == nil && bytes.Equal(a, b)
}

func (d *scheduleDocument) edit(spec scheduleSpec, timetable cron.Timetable, now time.Time) {
	st, retimed := &d.State, spec.Timing != d.Spec.Timing
	if retimed || spec.Missed != MissedAll {
		st.Missed, st.Backlog = st.Missed+st.backlogged(), nil
	}
	if retimed && !st.Paused {
		d.dropDue(now)
		st.NextAt = timetable.Next(latestOf(now, st.Through))
	}
	d.Spec, d.damage, st.Trouble = spec, nil, ""
}

// dropDue counts the ticks that are due as missed, and leaves d with no next tick.
func (d *scheduleDocument) dropDue(now time.Time) {
	if timetable, err := d.schedule().timetable(); err == nil {
		for due := d.State.takeThrough(timetable, now); due.Count > 0; due = d.State.takeThrough(timetable, now) {
			d.State.Missed += due.Count
		}
	}
	d.State.NextAt = time.Time{}
}

// GetSchedule returns the schedule with this name, or [ErrNoSchedule].
func (s *Store) GetSchedule(ctx context.Context, name string) (ScheduleStatus, error) {
	d, err := s.loadSchedule(ctx, name)
	if err != nil {
		return ScheduleStatus{}, wrapSchedule("read", name, err)
	}
	return d.status(), nil
}

// Schedules returns every schedule, in the order of their names.
func (s *Store) Schedules(ctx context.Context) ([]ScheduleStatus, error) {
	raws, err := db.Find[bson.Raw](ctx, s.db, s.schedules(), bson.M{}, options.Find().SetSort(schema.Keys("_id")))
	return seq.Map(raws, func(raw bson.Raw) ScheduleStatus { return decodeSchedule(raw).status() }), wrap("list schedules", err)
}

// PauseSchedule stops a schedule's ticks: once it has returned, none makes a signal. Ticks that are due
// and not yet fired count as missed. A backlog waits for the resume, and signals already made go on.
func (s *Store) PauseSchedule(ctx context.Context, name string) error {
	return wrapSchedule("pause", name, s.setSchedulePaused(ctx, name, true))
}

// ResumeSchedule undoes [Store.PauseSchedule], from the next tick on. The ticks of the pause are not made up.
func (s *Store) ResumeSchedule(ctx context.Context, name string) error {
	return wrapSchedule("resume", name, s.setSchedulePaused(ctx, name, false))
}

func (s *Store) setSchedulePaused(ctx context.Context, name string, paused bool) error {
	return s.changeSchedule(ctx, name, func(old *scheduleDocument, now time.Time) error {
		if err := old.usable(); err != nil || old.State.Paused == paused {
			return err
		}
		d := *old
		d.State.Paused = paused
		if paused {
			d.dropDue(now)
			return s.replaceSchedule(ctx, old, d)
		}
		timetable, err := d.schedule().timetable()
		if err != nil {
			return err
		}
		d.State.NextAt = timetable.Next(latestOf(now, d.State.Through))
		return s.replaceSchedule(ctx, old, d)
	})
}

// RemoveSchedule deletes a schedule: once it has returned, no tick makes a signal. Signals already made go on.
func (s *Store) RemoveSchedule(ctx context.Context, name string) error {
	if err := checkScheduleName(name); err != nil {
		return err
	}
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	result, err := s.schedules().DeleteOne(ctx, bson.M{"_id": name})
	if err == nil && result.DeletedCount == 0 {
		err = ErrNoSchedule
	}
	return wrapSchedule("remove", name, err)
}

// RunSchedule submits a schedule's request now, even if it is paused or an earlier run goes on.
// That is no tick, so the signal has no ScheduledFor, but a tick can overlap it. Each call makes a signal.
func (s *Store) RunSchedule(ctx context.Context, name string) (Result, error) {
	var result Result
	err := s.changeSchedule(ctx, name, func(d *scheduleDocument, now time.Time) error {
		if err := d.usable(); err != nil {
			return err
		}
		req, err := s.accept(ctx, d.request(time.Time{}))
		if err != nil {
			return err
		}
		unended, err := s.unendedRuns(ctx, []*scheduleDocument{d})
		if err != nil {
			return err
		}
		p := &schedulePlan{doc: d, now: now, state: d.State}
		p.state.Runs = slices.DeleteFunc(p.state.Runs, func(id string) bool { return !unended[id] })
		p.run(req, now, s.db.NewID())
		if err := s.storePlans(ctx, p); err != nil {
			return err
		}
		result = *p.signals[0].result
		return nil
	})
	return result, wrapSchedule("run", name, err)
}

// usable returns an error if d is nil or damaged.
func (d *scheduleDocument) usable() error {
	if d == nil {
		return ErrNoSchedule
	}
	return d.damage
}

// changeSchedule gives change the stored schedule, or nil, and begins again if that loses a race.
func (s *Store) changeSchedule(ctx context.Context, name string, change func(old *scheduleDocument, now time.Time) error) error {
	waiting, done := s.db.WithDeadline(ctx) // which also ends a rival's transaction if that was abandoned
	defer done()
	for failures := 1; ; failures++ {
		old, err := s.loadSchedule(ctx, name)
		if errors.Is(err, ErrNoSchedule) {
			err = nil
		}
		now, clockErr := s.db.Now(ctx)
		if err = cmp.Or(err, clockErr); err != nil {
			return err
		}
		err = change(old, now)
		lostRace := errors.Is(err, errScheduleMoved) || db.Aborted(err)
		if !lostRace || !pace.Sleep(waiting, db.ConflictWait(failures)) {
			return err
		}
	}
}

// replaceSchedule stores d in the place of old, which is nil if there was none.
func (s *Store) replaceSchedule(ctx context.Context, old *scheduleDocument, d scheduleDocument) error {
	d.Revision, d.Size, d.CheckAt = s.db.NewID(), len(d.Spec.Payload), d.State.NextAt
	if len(d.State.Backlog) > 0 && !d.State.Paused {
		d.CheckAt = d.State.Backlog[0].First
	}
	if old == nil {
		return s.writeSchedules(ctx, mongo.NewInsertOneModel().SetDocument(d))
	}
	return s.writeSchedules(ctx, mongo.NewReplaceOneModel().SetFilter(old.unchanged()).SetReplacement(d))
}
