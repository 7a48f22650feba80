package gateway

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

var (
	pageParams = []wire.Param{
		{Name: "limit", Kind: wire.KindInteger, Doc: fmt.Sprintf("Up to 1,000. The default is %d.", defaults.PageSize)},
		{Name: "after", Kind: wire.KindString, Doc: `The "next" of the page before.`},
	}
	countParam  = wire.Param{Name: "count", Kind: wire.KindBoolean, Doc: "Also counts all that match, up to 100,000 or for about 2 s."}
	listParams  = append(wire.FilterParams(pageParams...), countParam)
	auditParams = slices.Concat(wire.AuditParams, pageParams)
)

type page struct {
	store.Page
	Count *store.Count `json:"count,omitempty" doc:"Only if it was asked for."`
}

func (s *server) list(c *call) error {
	var limit wire.Int
	var count wire.Bool
	filter, err := wire.ParseFilter(c.query, time.Now())
	if err := cmp.Or(err, c.query.Read("limit", &limit), c.query.Read(countParam.Name, &count)); err != nil {
		return err
	}
	var found page
	found.Page, err = s.view(c).List(c.ctx, filter, c.query["after"], int(limit))
	if err == nil && count {
		found.Count = new(store.Count)
		*found.Count, err = s.view(c).Count(c.ctx, filter)
	}
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, found)
}

func (s *server) audit(c *call) error {
	var limit wire.Int
	filter, err := wire.ParseAuditFilter(c.query, time.Now())
	if err := cmp.Or(err, c.query.Read("limit", &limit)); err != nil {
		return err
	}
	entries, err := s.view(c).Audit(c.ctx, filter, c.query["after"], int(limit))
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, entries)
}

func (s *server) stats(c *call) error {
	stats, err := s.view(c).Stats(c.ctx)
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, stats.JudgedBy(s.cfg.standards()))
}
