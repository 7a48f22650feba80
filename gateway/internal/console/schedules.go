package console

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// lateAfter is how long a tick may be overdue before its schedule is marked, as the alert rule has it.
const lateAfter = time.Minute

var (
	schedulesParams = []wire.Param{{Name: "name"}, {Name: "after"}}
	scheduleParams  = []wire.Param{{Name: "name"}, {Name: "seen"}, {Name: "back"}, {Name: "reason"}}
)

type schedulesPage struct {
	// Name is text that the listed schedules have in their names, and Matches counts them on all pages.
	Name        string
	Matches     int
	Rows        []scheduleRow
	First, Next string
}

type scheduleRow struct {
	store.ScheduleStatus
	Late bool
	// Last is the signal of the last run, or nil if there is none or it has expired.
	Last *store.Signal
}

func (v *visit) schedules() error {
	values, err := v.params(schedulesParams)
	if err != nil {
		return err
	}
	all, err := v.readSchedules()
	if err != nil {
		return err
	}
	p := schedulesPage{Name: strings.TrimSpace(values["name"])}
	for _, s := range all {
		if !strings.Contains(s.Name, p.Name) {
			continue
		}
		p.Matches++
		switch {
		case s.Name <= values["after"]:
			p.First = link("/schedules", "name", p.Name)
		case len(p.Rows) < defaults.PageSize:
			p.Rows = append(p.Rows, scheduleRow{ScheduleStatus: s, Late: !s.NextAt.IsZero() && v.now().Sub(s.NextAt) > lateAfter})
		case p.Next == "":
			p.Next = link("/schedules", "name", p.Name, "after", p.Rows[len(p.Rows)-1].Name)
		}
	}
	if err := v.findLastRuns(p.Rows); err != nil {
		return err
	}
	show(v, frame{template: "schedules", Title: "Schedules", Tab: "schedules", Live: true}, p)
	return nil
}

// findLastRuns sets each row's Last.
func (v *visit) findLastRuns(rows []scheduleRow) error {
	byRun := map[string]*scheduleRow{}
	for i, row := range rows {
		if row.LastSignal != "" {
			byRun[row.LastSignal] = &rows[i]
		}
	}
	if len(byRun) == 0 { // no ids would select every signal
		return nil
	}
	for run, err := range v.view.All(v.ctx, store.Filter{IDs: slices.Collect(maps.Keys(byRun))}) {
		if err != nil {
			return err
		}
		run.Payload = nil
		byRun[run.ID].Last = &run
	}
	return nil
}

// A scheduleVerb is an action on one schedule.
type scheduleVerb struct {
	action store.Action
	path   string
	// done is its past participle, and note follows that in its receipt.
	done, note string
}

var scheduleVerbs = []scheduleVerb{
	{store.ActionPauseSchedule, "/schedules/pause", "paused", "Signals that it had already made go on."},
	{store.ActionResumeSchedule, "/schedules/resume", "resumed", ""},
	{store.ActionRunSchedule, "/schedules/run", "run", "Its next run is unchanged."},
}

// onSchedule acts at once.
func (do scheduleVerb) onSchedule(v *visit) (answer, error) {
	values, err := v.params(scheduleParams)
	if err != nil {
		return nil, err
	}
	name := values["name"]
	d := store.Decision{Action: do.action, Schedule: store.Schedule{Name: name}, Reason: reasonOf(values)}
	if values["seen"] != "" {
		var runs wire.Int
		if err := values.Read("seen", &runs); err != nil {
			return nil, err
		}
		d.SeenExtraRuns = new(int64(runs))
	}
	done, err := v.view.Act(v.ctx, d)
	if err != nil && failureOf(err) != errStorage {
		return nil, err
	}
	v.acted(d, done, err)
	rec := receipt{Headline: fmt.Sprintf("Schedule %q was %s.", name, do.done), Note: do.note}
	switch {
	case err != nil:
		v.report(err)
		return nil, unavailable("The action was not confirmed",
			"The database stopped answering, or time ran out. It may or may not have taken effect, so look at the audit trail before you repeat it.")
	case done.Changed == 0:
		rec = receipt{Headline: fmt.Sprintf("Schedule %q was not changed.", name), Reasons: done.Reasons, Warn: true}
	case do.action == store.ActionRunSchedule:
		rec.Headline = fmt.Sprintf("Schedule %q made signal %s.", name, done.Run.ID)
		rec.Signals = []string{done.Run.ID}
	}
	return v.goBack(v.back(), rec), nil
}
