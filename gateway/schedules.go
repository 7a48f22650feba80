package gateway

import (
	"net/http"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

type schedules struct {
	Schedules []wire.Schedule `json:"schedules" nullable:"false"`
}

type scheduleRequest struct {
	wire.ScheduleSetting
	Reason wire.Prose `json:"reason,omitempty" doc:"Kept in the audit trail. Up to 512 bytes."`
}

func (s *server) scheduleRoutes() []route {
	theSchedule := gives[wire.Schedule](200, "The schedule as it now stands.")
	aReason := takes[reasonRequest]()
	return []route{
		{
			method: "GET", path: "/schedules", name: "listSchedules", summary: "List the schedules, by name",
			needs: readers, class: s.listings, handle: withRoom(pageRoom, s.listSchedules), answers: gives[schedules](200, "Every schedule."),
		}, {
			method: "GET", path: "/schedules/{name}", name: "getSchedule", summary: "Read a schedule",
			needs: readers, class: s.actions, handle: withRoom(signalRoom, s.getSchedule), answers: theSchedule,
		}, {
			method: "PUT", path: "/schedules/{name}", name: "setSchedule", summary: "Make or replace a schedule",
			needs: operators, class: s.actions, handle: withRoom(signalRoom, s.setSchedule), takes: takes[scheduleRequest](), answers: theSchedule,
		}, {
			method: "DELETE", path: "/schedules/{name}", name: "removeSchedule", summary: "Remove a schedule, and leave its signals",
			needs: operators, class: s.actions, handle: s.removeSchedule, takes: aReason, bodyOptional: true,
			answers: gives[wire.ScheduleRemoval](200, "The schedule is gone."),
		}, {
			method: "POST", path: "/schedules/{name}/pause", name: "pauseSchedule", summary: "Stop a schedule's ticks",
			needs: operators, class: s.actions, handle: s.onSchedule(store.ActionPauseSchedule), takes: aReason, bodyOptional: true, answers: theSchedule,
		}, {
			method: "POST", path: "/schedules/{name}/resume", name: "resumeSchedule", summary: "Let a paused schedule tick again",
			needs: operators, class: s.actions, handle: s.onSchedule(store.ActionResumeSchedule), takes: aReason, bodyOptional: true, answers: theSchedule,
		}, {
			method: "POST", path: "/schedules/{name}/run", name: "runSchedule", summary: "Submit a schedule's signal now, apart from its ticks",
			needs: operators, class: s.actions, handle: withRoom(signalRoom, s.runSchedule), takes: aReason, bodyOptional: true,
			answers: gives[result](201, "The new signal."),
		},
	}
}

func (s *server) listSchedules(c *call) error {
	all, err := s.view(c).Schedules(c.ctx)
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, schedules{seq.Map(all, wire.ScheduleOf)})
}

func (s *server) getSchedule(c *call) error {
	schedule, err := s.view(c).GetSchedule(c.ctx, c.r.PathValue("name"))
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, wire.ScheduleOf(schedule))
}

func (s *server) setSchedule(c *call) error {
	reason, body, err := cutReason(c.body)
	if err != nil {
		return err
	}
	schedule, err := wire.DecodeSchedule(c.r.PathValue("name"), body)
	if err != nil {
		return err
	}
	report, err := s.view(c).Act(c.ctx, store.Decision{Action: store.ActionSetSchedule, Schedule: schedule, Reason: reason})
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, wire.ScheduleOf(report.Schedule))
}

func (s *server) removeSchedule(c *call) error {
	if _, err := s.actOnSchedule(c, store.ActionRemoveSchedule); err != nil {
		return err
	}
	return reply(c, http.StatusOK, wire.ScheduleRemoval{Name: c.r.PathValue("name")})
}

func (s *server) actOnSchedule(c *call, action store.Action) (store.Report, error) {
	return s.actWithReason(c, store.Decision{Action: action, Schedule: store.Schedule{Name: c.r.PathValue("name")}})
}

func (s *server) onSchedule(action store.Action) func(*call) error {
	return withRoom(signalRoom, func(c *call) error {
		if _, err := s.actOnSchedule(c, action); err != nil {
			return err
		}
		return s.getSchedule(c)
	})
}

func (s *server) runSchedule(c *call) error {
	report, err := s.actOnSchedule(c, store.ActionRunSchedule)
	if err != nil {
		return err
	}
	return reply(c, http.StatusCreated, s.resultOf(report.Run))
}
