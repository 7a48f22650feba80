package console

import (
	"maps"
	"net/http"

	"github.com/signal-spindle/spindle/store"
)

const pageSize = 50

type signalsPage struct {
	Selection selection
	Signals   []store.Signal
	// Refusal says what is wrong with the filter.
	Refusal       string
	Newest, Older string
}

func (c *Console) signals(w http.ResponseWriter, r *http.Request) error {
	f := frame{template: "signals", Title: "Signals", Tab: "signals", Live: true}
	after := r.Form.Get("after")
	var page store.Page
	s, err := parseSelection(r.Form, c.now(), "after")
	if err == nil {
		page, err = c.store.List(r.Context(), s.Filter, after, pageSize)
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
		next := maps.Clone(s.fields)
		next.Set("after", page.Next)
		p.Older = withQuery("/signals", next)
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
	if p.Awaiting, err = c.store.List(r.Context(), store.Filter{Review: true}, "", pageSize); err != nil {
		return err
	}
	if p.Blocked, err = c.store.List(r.Context(), store.Filter{Phases: []store.Phase{store.Blocked}}, "", pageSize); err != nil {
		return err
	}
	show(c, w, r, frame{template: "review", Title: "Review", Tab: "review", Live: true}, p)
	return nil
}
