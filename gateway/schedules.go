package gateway

import (
	"context"
	"net/http"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

type schedules struct {
	Schedules []wire.Schedule `json:"schedules" nullable:"false"`
}

func (s *server) scheduleRoutes() []route {
	theSchedule := gives[wire.Schedule](200, "The schedule as it now stands.")
	return []route{
		{
			method: "GET", path: "/schedules", name: "listSchedules", summary: "List the schedules, by name",
			class: s.listings, handle: withRoom(pageRoom, s.listSchedules), answers: gives[schedules](200, "Every schedule."),
		}, {
			method: "GET", path: "/schedules/{name}", name: "getSchedule", summary: "Read a schedule",
			class: s.actions, handle: withRoom(signalRoom, s.getSchedule), answers: theSchedule,
		}, {
			method: "PUT", path: "/schedules/{name}", name: "setSchedule", summary: "Make or replace a schedule",
			class: s.actions, handle: withRoom(signalRoom, s.setSchedule), takes: takes[wire.ScheduleSetting](), answers: theSchedule,
		}, {
			method: "DELETE", path: "/schedules/{name}", name: "removeSchedule", summary: "Remove a schedule, and leave its signals",
			class: s.actions, handle: s.removeSchedule, answers: gives[wire.ScheduleRemoval](200, "The schedule is gone."),
		}, {
			method: "POST", path: "/schedules/{name}/pause", name: "pauseSchedule", summary: "Stop a schedule's ticks",
			class: s.actions, handle: s.onSchedule((*store.Store).PauseSchedule), answers: theSchedule,
		}, {
			method: "POST", path: "/schedules/{name}/resume", name: "resumeSchedule", summary: "Let a paused schedule tick again",
			class: s.actions, handle: s.onSchedule((*store.Store).ResumeSchedule), answers: theSchedule,
		}, {
			method: "POST", path: "/schedules/{name}/run", name: "runSchedule", summary: "Submit a schedule's signal now, apart from its ticks",
			class: s.actions, handle: withRoom(signalRoom, s.runSchedule),
			answers: gives[result](201, "The new signal."),
		},
	}
}

func (s *server) listSchedules(c *call) error {
	all, err := s.store.Schedules(c.ctx)
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, schedules{seq.Map(all, wire.ScheduleOf)})
}

func (s *server) getSchedule(c *call) error {
	schedule, err := s.store.GetSchedule(c.ctx, c.r.PathValue("name"))
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, wire.ScheduleOf(schedule))
}

func (s *server) setSchedule(c *call) error {
	schedule, err := wire.DecodeSchedule(c.r.PathValue("name"), c.body)
	if err != nil {
		return err
	}
	stored, err := s.store.SetSchedule(c.ctx, schedule)
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, wire.ScheduleOf(stored))
}

func (s *server) removeSchedule(c *call) error {
	name := c.r.PathValue("name")
	if err := s.store.RemoveSchedule(c.ctx, name); err != nil {
		return err
	}
	return reply(c, http.StatusOK, wire.ScheduleRemoval{Name: name})
}

// onSchedule takes a method without its store, which the gateway may not have yet.
func (s *server) onSchedule(change func(*store.Store, context.Context, string) error) func(*call) error {
	return withRoom(signalRoom, func(c *call) error {
		if err := change(s.store, c.ctx, c.r.PathValue("name")); err != nil {
			return err
		}
		return s.getSchedule(c)
	})
}

func (s *server) runSchedule(c *call) error {
	stored, err := s.store.RunSchedule(c.ctx, c.r.PathValue("name"))
	if err != nil {
		return err
	}
	return reply(c, http.StatusCreated, s.resultOf(stored))
}
