package gateway

import (
	"net/http"

	"github.com/signal-spindle/spindle/internal/wire"
)

func (s *server) getLimits(c *call) error {
	limits, err := s.store.Limits(c.ctx, c.r.PathValue("queue"))
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, limits)
}

func (s *server) setLimits(c *call) error {
	limits, err := wire.DecodeLimits(c.body)
	if err != nil {
		return err
	}
	if err := s.store.SetLimits(c.ctx, c.r.PathValue("queue"), limits); err != nil {
		return err
	}
	return s.getLimits(c)
}
