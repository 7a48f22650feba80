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
	limits, err := wire.DecodeLimits(c.cutReason())
	if err != nil {
		return err
	}
	d := store.Decision{Action: store.ActionSetLimits, Queues: []string{c.r.PathValue("queue")}, Limits: limits}
	if _, err := s.actWithReason(c, d); err != nil {
		return err
	}
	return s.getLimits(c)
}
