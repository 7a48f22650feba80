package console

import (
	"cmp"
	"context"
	"maps"
	"net/http"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

var listParams = wire.FilterParams(wire.Param{Name: "after"})

type signalsPage struct {
	Selection selection
	Signals   []signalRow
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
	p := signalsPage{Selection: s}
	if err == nil {
		p.Signals, err = c.rowsOf(r.Context(), page.Signals...)
	}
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
	Awaiting, Blocked shortList
	Queues            []store.QueueStats
}

// A shortList is the newest of the signals that match a filter.
type shortList struct {
	Signals []signalRow
	More    bool
}

func (c *Console) shortList(ctx context.Context, filter store.Filter) (shortList, error) {
	page, err := c.store.List(ctx, filter, "", defaults.PageSize)
	if err != nil {
		return shortList{}, err
	}
	rows, err := c.rowsOf(ctx, page.Signals...)
	return shortList{rows, page.Next != ""}, err
}

func (c *Console) review(w http.ResponseWriter, r *http.Request) error {
	stats, err := c.stats.get(r.Context())
	if err != nil {
		return err
	}
	p := reviewPage{Queues: stats.Queues}
	p.Awaiting, err = c.shortList(r.Context(), store.Filter{Review: true})
	if err != nil {
		return err
	}
	p.Blocked, err = c.shortList(r.Context(), store.Filter{Phases: []store.Phase{store.Blocked}})
	if err != nil {
		return err
	}
	show(c, w, r, frame{template: "review", Title: "Review", Tab: "review", Live: true}, p)
	return nil
}
