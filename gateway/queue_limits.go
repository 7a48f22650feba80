package gateway

import (
	"net/http"

	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

func (s *server) getLimits(c *call) error {
	limits, err := s.view(c).Limits(c.ctx, c.r.PathValue("queue"))
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, limits)
}

func (s *server) setLimits(c *call) error {
	reason, body, err := cutReason(c.body)
	if err != nil {
		return err
	}
	limits, err := wire.DecodeLimits(body)
	if err != nil {
		return err
	}
	d := store.Decision{Action: store.ActionSetLimits, Queues: []string{c.r.PathValue("queue")}, Limits: limits, Reason: reason}
	if _, err := s.view(c).Act(c.ctx, d); err != nil {
		return err
	}
	return s.getLimits(c)
}
