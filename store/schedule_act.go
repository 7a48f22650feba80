package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/store/internal/db"
)

// The actions on a schedule. Each is the method with its name, with an actor and a reason.
const (
	ActionSetSchedule    Action = "set-schedule"
	ActionPauseSchedule  Action = "pause-schedule"
	ActionResumeSchedule Action = "resume-schedule"
	ActionRunSchedule    Action = "run-schedule"
	ActionRemoveSchedule Action = "remove-schedule"
)

var scheduleActions = []Action{ActionSetSchedule, ActionPauseSchedule, ActionResumeSchedule, ActionRunSchedule, ActionRemoveSchedule}

func (a Action) onSchedule() bool { return slices.Contains(scheduleActions, a) }

func (d Decision) validateSchedule() error {
	switch {
	case !d.Filter.IsZero() || d.All || len(d.Seen) > 0 || len(d.Queues) > 0:
		return invalid("Filter", "selects signals, but %s acts on Schedule", d.Action)
	case d.DryRun:
		return invalid("DryRun", "is not for the actions on a schedule")
	case d.Action == ActionSetSchedule:
		return d.Schedule.Validate()
	}
	return checkScheduleName(d.Schedule.Name)
}

// actOnSchedule begins again whenever it loses a race. In the caller's transaction, the caller must do that.
func (s *Store) actOnSchedule(ctx context.Context, d Decision) (Report, error) {
	if d.Action != ActionRunSchedule {
		ctx, _ = db.Join(ctx)
	}
	waiting, done := s.db.WithDeadline(ctx) // which also ends a rival's transaction if that was abandoned
	defer done()
	for failures := 1; ; failures++ {
		try := &scheduleTry{Store: s, decision: &d}
		err := try.run(ctx)
		if err == nil {
			return try.report, nil
		}
		lostRace := errors.Is(err, errScheduleMoved) || db.Aborted(err)
		switch {
		case lostRace && db.Joined(ctx):
			err = db.Transient(err)
		case lostRace && pace.Sleep(waiting, db.ConflictWait(failures)):
			continue
		}
		report := Report{Summary: summarize(0, nil)}
		if try.writing && !lostRace {
			report.Unconfirmed = 1
		}
		return report, err
	}
}

// A scheduleTry is one try of an action, on its schedule as that was read.
type scheduleTry struct {
	*Store
	decision *Decision
	// old is nil if there is no schedule with the name.
	old *scheduleDocument
	now time.Time

	// writing says that the try has got as far as its write.
	writing bool
	report  Report
}

func (t *scheduleTry) run(ctx context.Context) (err error) {
	t.old, err = t.loadSchedule(ctx, t.decision.Schedule.Name)
	if errors.Is(err, ErrNoSchedule) {
		err = nil
	}
	var clockErr error
	t.now, clockErr = t.db.Now(ctx)
	t.report.Summary = summarize(1, nil)
	switch action := t.decision.Action; {
	case err != nil || clockErr != nil:
		return cmp.Or(err, clockErr)
	case action == ActionSetSchedule:
		return t.set(ctx)
	case t.old == nil || !t.decision.Scope.Has(t.old.Spec.Queue):
		return ErrNoSchedule
	case action == ActionRemoveSchedule:
		return t.write(ctx, t.old, mongo.NewDeleteOneModel().SetFilter(t.old.unchanged()))
	case t.old.damage != nil:
		return t.old.damage
	case action == ActionRunSchedule:
		return t.submit(ctx)
	}
	return t.setPaused(ctx, t.decision.Action == ActionPauseSchedule)
}

func (t *scheduleTry) skip(reason string) { t.report.Summary = summarize(0, map[string]int{reason: 1}) }

// skipIfCurrent skips an action that the schedule, as a majority has it, does not need. Its write changes nothing,
// and misses if a later change is on its way to a majority, which would otherwise outlast this action.
func (t *scheduleTry) skipIfCurrent(ctx context.Context, reason string) error {
	t.skip(reason)
	return t.writeSchedules(ctx, mongo.NewUpdateOneModel().SetFilter(t.old.unchanged()).SetUpdate(bson.M{"$set": bson.M{"revision": t.old.Revision}}))
}

func (t *scheduleTry) set(ctx context.Context) error {
	schedule, scope := t.decision.Schedule, t.decision.Scope
	spec, d := specOf(schedule.withDefaults()), scheduleDocument{Name: schedule.Name}
	if t.old != nil {
		d = *t.old
	}
	timetable, err := schedule.timetable()
	switch {
	case err != nil:
		return err
	case t.db.Standalone():
		return invalid("schedule", "needs transactions, which a standalone MongoDB server lacks: make it a replica set, even of one member")
	case !scope.Has(spec.Queue), t.old != nil && !scope.Has(t.old.Spec.Queue):
		return ErrOutOfScope
	case d.damage == nil && d.Spec.equal(spec):
		t.report.Schedule = d.status()
		return t.skipIfCurrent(ctx, "it is set so already")
	}
	d.edit(spec, timetable, t.now)
	t.report.Schedule = d.status()
	return t.replace(ctx, d)
}

func (t *scheduleTry) setPaused(ctx context.Context, paused bool) error {
	d := *t.old
	d.State.Paused = paused
	switch {
	case paused && t.old.State.Paused:
		return t.skipIfCurrent(ctx, "it is already paused")
	case paused:
		d.dropDue(t.now)
		return t.replace(ctx, d)
	case !t.old.State.Paused:
		return t.skipIfCurrent(ctx, "it is not paused")
	}
	timetable, err := d.schedule().timetable()
	if err != nil {
		return err
	}
	d.State.NextAt = timetable.Next(latestOf(t.now, d.State.Through))
	return t.replace(ctx, d)
}

func (t *scheduleTry) submit(ctx context.Context) error {
	d := t.old
	if seen := t.decision.SeenExtraRuns; seen != nil && *seen != d.State.ExtraRuns {
		t.report.Refusal = &refusal{ErrChanged, "somebody has run it since it was seen"}
		t.skip(t.report.Refusal.Error())
		return nil
	}
	req, err := t.accept(ctx, d.request(time.Time{}))
	if err != nil {
		return err
	}
	unended, err := t.unendedRuns(ctx, []*scheduleDocument{d})
	if err != nil {
		return err
	}
	p := &schedulePlan{doc: d, now: t.now, state: d.State}
	p.state.Runs = slices.DeleteFunc(p.state.Runs, func(id string) bool { return !unended[id] })
	p.run(req, t.now, t.db.NewID())
	p.state.ExtraRuns++
	t.writing = true
	return t.storePlansWith(ctx, []*schedulePlan{p}, func(ctx context.Context) error {
		t.report.Run = *p.signals[0].result
		return t.audit(ctx, d)
	})
}

// replace stores d in the place of the old schedule.
func (t *scheduleTry) replace(ctx context.Context, d scheduleDocument) error {
	d.Revision, d.Size, d.CheckAt = t.db.NewID(), len(d.Spec.Payload), d.State.NextAt
	if len(d.State.Backlog) > 0 && !d.State.Paused {
		d.CheckAt = d.State.Backlog[0].First
	}
	if t.old == nil {
		return t.write(ctx, &d, mongo.NewInsertOneModel().SetDocument(d))
	}
	return t.write(ctx, &d, mongo.NewReplaceOneModel().SetFilter(t.old.unchanged()).SetReplacement(d))
}

// write stores a change of d together with its entry in the audit trail.
func (t *scheduleTry) write(ctx context.Context, d *scheduleDocument, change mongo.WriteModel) error {
	t.writing = true
	return t.db.AtomicallyIf(ctx, true, func(ctx context.Context) error {
		if err := t.writeSchedules(ctx, change); err != nil {
			return err
		}
		return t.audit(ctx, d)
	})
}

func (t *scheduleTry) audit(ctx context.Context, d *scheduleDocument) error {
	return t.addToAudit(ctx, t.noteOf(t.decision, t.now).about(AuditEntry{Queue: d.Spec.Queue, Schedule: d.Name, Kind: d.Spec.Kind, Signal: t.report.Run.ID}))
}

// describeTiming gives the ticks of s, as in "cron 0 3 * * * in UTC".
func (s Schedule) describeTiming() string {
	if s.Cron == "" {
		return "every " + text.Duration(s.Every)
	}
	return "cron " + s.Cron + " in " + s.Zone
}
