package console

import (
	"cmp"
	"maps"
	"net/http"
	"slices"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

var auditParams = slices.Concat(wire.AuditParams, []wire.Param{{Name: "after"}})

type auditPage struct {
	// Typed is the filter, as its form shows it.
	Typed   wire.Values
	Fields  []wire.Spelling
	Actions []store.Action
	// Action is the one of Actions that the filter has.
	Action  store.Action
	Entries []store.AuditEntry
	// Refusal says what is wrong with the filter.
	Refusal       string
	Newest, Older string
}

func (v *visit) audit() error {
	typed, typedErr := v.params(auditParams)
	after := typed["after"]
	delete(typed, "after")
	p := auditPage{Typed: typed, Fields: wire.AuditFields, Actions: store.Actions()}
	f := frame{template: "audit", Title: "Audit", Tab: "audit", Live: true}
	filter, err := wire.ParseAuditFilter(p.Typed, v.now())
	var page store.AuditPage
	err = cmp.Or(typedErr, err)
	if err == nil {
		page, err = v.view.Audit(v.ctx, filter, after, defaults.PageSize)
	}
	if err != nil {
		refused := failureOf(err)
		if refused.status != http.StatusBadRequest {
			return err
		}
		p.Refusal, f.status, f.Live = refused.Detail, refused.status, false
	}
	p.Action, p.Entries = filter.Action, page.Entries
	if after != "" {
		p.Newest = p.Typed.At("/audit")
	}
	if page.Next != "" {
		next := maps.Clone(p.Typed)
		next["after"] = page.Next
		p.Older = next.At("/audit")
	}
	show(v, f, p)
	return nil
}
