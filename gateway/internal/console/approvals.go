package console

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

var approvalsParams = []wire.Param{{Name: "queue"}, {Name: "after"}}

type approvalsPage struct {
	// Queue, if set, is the only one whose signals are listed.
	Queue   string
	Queues  []store.ApprovalStats
	Signals []store.Signal
	// All selects every signal that the list stands for, on any of its pages.
	All           wire.Values
	Newest, Older string
}

func (c *Console) approvals(w http.ResponseWriter, r *http.Request) error {
	values, err := params(r, approvalsParams)
	if err != nil {
		return err
	}
	filter := store.Filter{Queue: values["queue"], AwaitingApproval: true}
	page, err := c.store.List(r.Context(), filter, values["after"], defaults.PageSize)
	if err != nil {
		return err
	}
	p := approvalsPage{Queue: filter.Queue, Signals: page.Signals, All: wire.FormatFilter(filter)}
	p.Queues, err = c.awaited.get(r.Context())
	if err != nil {
		return err
	}
	if values["after"] != "" {
		p.Newest = link("/approvals", "queue", p.Queue)
	}
	if page.Next != "" {
		p.Older = link("/approvals", "queue", p.Queue, "after", page.Next)
	}
	show(c, w, r, frame{template: "approvals", Title: "Approvals", Tab: "approvals", Live: true}, p)
	return nil
}

func awaitsApproval(s store.Signal) bool {
	return s.Phase == store.Waiting && slices.Contains(s.WaitingFor, store.ForApproval)
}

// glimpse fits the start of a payload into a table's cell, without copying the rest.
func glimpse(payload json.RawMessage) string {
	const enough = 4 << 10
	return brief(strings.ToValidUTF8(string(first(payload, enough)), ""))
}
