package console

import (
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

func (v *visit) approvals() error {
	values, err := v.params(approvalsParams)
	if err != nil {
		return err
	}
	filter := store.Filter{Queue: strings.TrimSpace(values["queue"]), AwaitingApproval: true}
	page, err := v.view.List(v.ctx, filter, values["after"], defaults.PageSize)
	if err != nil {
		return err
	}
	p := approvalsPage{Queue: filter.Queue, Signals: page.Signals, All: wire.FormatFilter(filter)}
	p.Queues, err = v.readApprovals()
	if err != nil {
		return err
	}
	if values["after"] != "" {
		p.Newest = link("/approvals", "queue", p.Queue)
	}
	if page.Next != "" {
		p.Older = link("/approvals", "queue", p.Queue, "after", page.Next)
	}
	show(v, frame{template: "approvals", Title: "Approvals", Tab: "approvals", Live: true}, p)
	return nil
}

func awaitsApproval(s store.Signal) bool {
	return s.Phase == store.Waiting && slices.Contains(s.WaitingFor, store.ForApproval)
}
