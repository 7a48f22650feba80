package console

import (
	"cmp"
	"maps"
	"net/http"
	"strings"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

var (
	listParams   = wire.FilterParams(wire.Param{Name: "after"})
	searchParams = []wire.Param{{Name: "q"}}
)

// search takes what was typed in the search box to its signal, or to the list that it stands for.
func (v *visit) search() error {
	typed, err := v.params(searchParams)
	if err != nil {
		return err
	}
	values := wire.Search(typed["q"])
	ids := values.List("id")
	if len(ids) != 1 {
		v.redirect(values.At("/signals"))
		return nil
	}
	s, err := v.lookUp(v.ctx, ids[0])
	switch {
	case err != nil:
		return err
	case s.Phase == "": // it may be the id of something else, in a payload
		v.redirect(link("/signals", "text", strings.TrimSpace(typed["q"])))
	default:
		v.redirect(signalPath(s.ID))
	}
	return nil
}

type signalsPage struct {
	Selection selection
	Signals   []signalRow
	// Count is of all pages. It is nil where counting would only repeat a search that was cut short.
	Count *store.Count
	// Scan is set if a search for text has more signals to look at.
	Scan *store.Scan
	// Refusal says what is wrong with the filter.
	Refusal       string
	Newest, Older string
}

func (v *visit) signals() error {
	typed, typedErr := v.params(listParams)
	after := typed["after"]
	delete(typed, "after")
	typed = v.withoutStraySpaces(typed)
	filter, err := wire.ParseFilter(typed, v.now())
	p := signalsPage{Selection: selection{filter, typed}}
	// A search for text is too costly to repeat unasked.
	f := frame{template: "signals", Title: "Signals", Tab: "signals", Live: !filter.Scans()}
	err = cmp.Or(typedErr, err)
	if err == nil {
		err = v.list(&p, after)
	}
	if err != nil {
		refused := failureOf(err)
		if refused.status != http.StatusBadRequest {
			return err
		}
		p.Refusal, f.status, f.Live = refused.Detail, refused.status, false
	}
	show(v, f, p)
	return nil
}

// withoutStraySpaces takes the space around a value for a slip, unless some signal has a name with just that space.
func (v *visit) withoutStraySpaces(typed wire.Values) wire.Values {
	tidy := trimmed(typed)
	if exact, err := wire.ParseFilter(typed, v.now()); err == nil && !exact.Scans() && !maps.Equal(typed, tidy) {
		if page, err := v.view.List(v.ctx, exact, "", 1); err != nil || len(page.Signals) > 0 {
			return typed // after an error, the listing will meet it too
		}
	}
	return tidy
}

// list fills in the page for its selection.
func (v *visit) list(p *signalsPage, after string) error {
	filter := p.Selection.Filter
	page, err := v.view.List(v.ctx, filter, after, defaults.PageSize)
	if err != nil {
		return err
	}
	p.Signals, err = v.rowsOf(page.Signals...)
	if err != nil {
		return err
	}
	for i := range p.Signals {
		p.Signals[i].Sought = cmp.Or(filter.Payload, filter.Text)
	}
	if after != "" {
		p.Newest = p.Selection.At("/signals")
	}
	if page.Next != "" {
		next := maps.Clone(p.Selection.typed)
		next["after"] = page.Next
		p.Older, p.Scan = next.At("/signals"), page.Scan
	}
	switch {
	case after == "" && page.Next == "":
		p.Count = &store.Count{Signals: int64(len(page.Signals))}
	case !filter.Scans() || len(page.Signals) == defaults.PageSize:
		p.Count = new(store.Count)
		*p.Count, err = v.view.Count(v.ctx, filter)
	}
	return err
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

func (v *visit) shortList(filter store.Filter) (shortList, error) {
	page, err := v.view.List(v.ctx, filter, "", defaults.PageSize)
	if err != nil {
		return shortList{}, err
	}
	rows, err := v.rowsOf(page.Signals...)
	return shortList{rows, page.Next != ""}, err
}

func (v *visit) review() error {
	stats, err := v.readStats()
	if err != nil {
		return err
	}
	p := reviewPage{Queues: stats.Queues}
	p.Awaiting, err = v.shortList(store.Filter{Review: true})
	if err != nil {
		return err
	}
	p.Blocked, err = v.shortList(store.Filter{Phases: []store.Phase{store.Blocked}})
	if err != nil {
		return err
	}
	show(v, frame{template: "review", Title: "Review", Tab: "review", Live: true}, p)
	return nil
}
