package console

import (
	"context"
	"fmt"
	"maps"
	"net/http"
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
	scheduleParams  = []wire.Param{{Name: "name"}, {Name: "back"}}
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

// loadSchedules drops the payloads, which no page shows, so that the cache stays small.
func (c *Console) loadSchedules(ctx context.Context) ([]store.ScheduleStatus, error) {
	all, err := c.store.Schedules(ctx)
	for i := range all {
		all[i].Request.Payload = nil
	}
	return all, err
}

func (c *Console) schedules(w http.ResponseWriter, r *http.Request) error {
	values, err := params(r, schedulesParams)
	if err != nil {
		return err
	}
	all, err := c.scheduled.get(r.Context())
	if err != nil {
		return err
	}
	p := schedulesPage{Name: values["name"]}
	for _, s := range all {
		if !strings.Contains(s.Name, p.Name) {
			continue
		}
		p.Matches++
		switch {
		case s.Name <= values["after"]:
			p.First = link("/schedules", "name", p.Name)
		case len(p.Rows) < defaults.PageSize:
			p.Rows = append(p.Rows, scheduleRow{ScheduleStatus: s, Late: !s.NextAt.IsZero() && c.now().Sub(s.NextAt) > lateAfter})
		case p.Next == "":
			p.Next = link("/schedules", "name", p.Name, "after", p.Rows[len(p.Rows)-1].Name)
		}
	}
	if err := c.findLastRuns(r.Context(), p.Rows); err != nil {
		return err
	}
	show(c, w, r, frame{template: "schedules", Title: "Schedules", Tab: "schedules", Live: true}, p)
	return nil
}

// findLastRuns sets each row's Last.
func (c *Console) findLastRuns(ctx context.Context, rows []scheduleRow) error {
	byRun := map[string]*scheduleRow{}
	for i, row := range rows {
		if row.LastSignal != "" {
			byRun[row.LastSignal] = &rows[i]
		}
	}
	if len(byRun) == 0 { // no ids would select every signal
		return nil
	}
	for run, err := range c.store.All(ctx, store.Filter{IDs: slices.Collect(maps.Keys(byRun))}) {
		if err != nil {
			return err
		}
		run.Payload = nil
		byRun[run.ID].Last = &run
	}
	return nil
}

// A scheduleVerb acts on the schedule with this name, and says what it did.
type scheduleVerb func(ctx context.Context, name string) (receipt, error)

// onSchedule acts on one schedule at once.
func (c *Console) onSchedule(act scheduleVerb) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		values, err := params(r, scheduleParams)
		if err != nil {
			return err
		}
		rec, err := act(r.Context(), values["name"])
		if err != nil && failureOf(err) != errStorage {
			return err
		}
		c.dropCaches()
		c.cfg.Logger.Info().Str("action", r.URL.Path).Str("schedule", values["name"]).Str("actor", c.actor(r)).
			Str("from", r.RemoteAddr).Err(err).Msg("an operator acted in the console")
		if err != nil {
			c.cfg.Report(err)
			return &failure{http.StatusServiceUnavailable, "The action was not confirmed",
				"The database stopped answering, or time ran out. It may or may not have taken effect, so look before you repeat it."}
		}
		goBack(w, r, rec)
		return nil
	}
}

func (c *Console) pauseSchedule(ctx context.Context, name string) (receipt, error) {
	return receipt{Headline: fmt.Sprintf("Schedule %q is paused.", name), Note: "Signals that it has already made go on."},
		c.store.PauseSchedule(ctx, name)
}

func (c *Console) resumeSchedule(ctx context.Context, name string) (receipt, error) {
	return receipt{Headline: fmt.Sprintf("Schedule %q is resumed.", name)}, c.store.ResumeSchedule(ctx, name)
}

func (c *Console) runSchedule(ctx context.Context, name string) (receipt, error) {
	result, err := c.store.RunSchedule(ctx, name)
	return receipt{Headline: fmt.Sprintf("Schedule %q made signal %s.", name, result.ID), Note: "Its next run is unchanged."}, err
}
