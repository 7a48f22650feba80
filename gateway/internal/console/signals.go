package console

import (
	"cmp"
	"maps"
	"net/http"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

var listParams = wire.FilterParams(wire.Param{Name: "after"})

type signalsPage struct {
	Selection selection
	Signals   []store.Signal
	// Refusal says what is wrong with the filter.
	Refusal       string
	Newest, Older string
}

func (c *Console) signals(w http.ResponseWriter, r *http.Request) error {
	f := frame{template: "signals", Title: "Signals", Tab: "signals", Live: true}
	typed, typedErr := params(r, listParams)
	after := typed["after"]
	delete(typed, "after")
	filter, err := wire.ParseFilter(typed, c.now())
	s := selection{filter, typed}
	var page store.Page
	err = cmp.Or(typedErr, err)
	if err == nil {
		page, err = c.store.List(r.Context(), s.Filter, after, defaults.PageSize)
	}
	p := signalsPage{Selection: s, Signals: page.Signals}
	if err != nil {
		refused := failureOf(err)
		if refused.status != http.StatusBadRequest {
			return err
		}
		p.Refusal, f.status, f.Live = refused.Detail, refused.status, false
	}
	if after != "" {
		p.Newest = s.At("/signals")
	}
	if page.Next != "" {
		next := maps.Clone(typed)
		next["after"] = page.Next
		p.Older = next.At("/signals")
	}
	show(c, w, r, f, p)
	return nil
}

type reviewPage struct {
	Awaiting, Blocked store.Page
	Queues            []store.QueueStats
}

func (c *Console) review(w http.ResponseWriter, r *http.Request) error {
	stats, err := c.stats.get(r.Context())
	if err != nil {
		return err
	}
	p := reviewPage{Queues: stats.Queues}
	p.Awaiting, err = c.store.List(r.Context(), store.Filter{Review: true}, "", defaults.PageSize)
	if err != nil {
		return err
	}
	p.Blocked, err = c.store.List(r.Context(), store.Filter{Phases: []store.Phase{store.Blocked}}, "", defaults.PageSize)
	if err != nil {
		return err
	}
	show(c, w, r, frame{template: "review", Title: "Review", Tab: "review", Live: true}, p)
	return nil
}
