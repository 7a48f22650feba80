package console

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

type signalPage struct {
	Row signalRow
	// Cause is the signal whose failure cancelled this one. It has only its id if it is no longer stored.
	Cause    store.Signal
	Graph    drawing
	Request  []detail
	Timeline []event
	Steps    stepList

	Payload, Checkpoint, Output document
}

// Signal is what the page is about.
func (p signalPage) Signal() store.Signal { return p.Row.Signal }

// A detail is one field of a signal's request.
type detail struct {
	Label, Value string
	// Link, if set, lists the signals that have the same value.
	Link string
}

func requestOf(s store.Signal) (details []detail) {
	for _, field := range wire.RequestFields {
		if field.Show == nil || field.Show(s) == "" {
			continue
		}
		d := detail{Label: field.Label, Value: field.Show(s)}
		if slices.ContainsFunc(wire.FilterFields, func(f wire.FilterField) bool { return f.Name == field.Name }) {
			d.Link = link("/signals", field.Name, d.Value)
		}
		details = append(details, d)
	}
	return details
}

// An event is one entry of a signal's timeline.
type event struct {
	At           time.Time
	Kind         string // a class of the stylesheet
	What, Worker string
	Fence        int64
	Detail       string
}

func (v *visit) signal() error {
	s, err := v.view.Get(v.ctx, wire.ID(v.r.PathValue("id")))
	if err != nil {
		return err
	}
	row, err := v.fullRowOf(s)
	if err != nil {
		return err
	}
	p := signalPage{
		Row: row, Graph: v.drawingOf(s),
		Request: requestOf(s), Timeline: timeline(s, v.now()), Steps: stepsOf(s, v.r.Form.Get("steps") == "all"),
		Payload:    documentOf(s, "payload", "Payload", s.Payload),
		Checkpoint: documentOf(s, "checkpoint", "Checkpoint", s.Checkpoint),
		Output:     documentOf(s, "output", "Output", s.Output),
	}
	if s.CancelCause != "" {
		p.Cause, err = v.lookUp(v.ctx, s.CancelCause)
		if err != nil {
			return err
		}
	}
	title := "Signal " + s.ID
	if s.Kind != "" {
		title = wire.Title(s)
	}
	show(v, frame{template: "signal", Title: title, Tab: "signals", Live: true}, p)
	return nil
}

// lookUp returns a signal as a listing has it. One that is not found has only its id.
func (v *visit) lookUp(ctx context.Context, id string) (store.Signal, error) {
	found, err := v.view.List(ctx, store.Filter{IDs: []string{id}}, "", 1)
	if len(found.Signals) == 0 {
		return store.Signal{ID: id}, err
	}
	return found.Signals[0], err
}

// timeline tells a signal's story, oldest first, and ends with where it stands.
func timeline(s store.Signal, present time.Time) []event {
	var past []event
	for _, a := range s.Actions {
		past = append(past, event{At: a.At, What: fmt.Sprintf("%s, by %s", wire.Did(a), cmp.Or(a.Actor, "a program")), Detail: a.Reason})
	}
	for _, a := range s.History {
		what := fmt.Sprintf("Attempt %d %s", a.Number, a.Outcome)
		if a.Number == 0 {
			what = fmt.Sprintf("Claim %s before its spin began", a.Outcome)
		}
		past = append(past, event{a.At, string(a.Outcome), what, a.Worker, a.Fence, a.Error})
	}
	slices.SortStableFunc(past, func(a, b event) int { return a.At.Compare(b.At) })

	events := []event{{At: s.CreatedAt, What: "Submitted"}}
	if len(s.History) > 0 && s.History[0].Fence > 1 {
		events = append(events, event{What: "Earlier claims are no longer kept"})
	}

	now := event{At: s.FinishedAt, Kind: string(s.Phase), What: string(s.Phase)}
	switch s.Phase {
	case store.Waiting:
		now.What = "Waiting for " + wire.Awaited(s)
	case store.Cancelled:
		now.Detail = wire.WhyCancelled(s.CancelReason)
	case store.Pending:
		now.At, now.What = s.RunAt, "Pending, due"
		if wire.Snoozed(s, present) {
			now.What = "Snoozed until " + s.RunAt.UTC().Format(time.RFC3339) + ", due"
		}
	case store.Processing:
		now.At, now.Worker, now.Fence = s.ClaimedAt, s.ClaimedBy, s.Fence
		now.What = fmt.Sprintf("Attempt %d is spinning, last heartbeat", s.Attempt)
		if !s.Acknowledged {
			now.What = "Claimed, not yet begun"
		}
	case store.Blocked:
		now.At, now.What, now.Detail = s.BlockedUntil, "Blocked, ending", strings.TrimSpace(s.BlockReason)
	case store.Completed:
		now.What, now.Worker, now.Fence = fmt.Sprintf("Attempt %d completed", s.Attempt), s.ClaimedBy, s.Fence
		if len(s.Actions) > 0 && s.Actions[len(s.Actions)-1].Action == store.ActionMarkDone {
			now = event{At: now.At, Kind: now.Kind, What: "Completed, by an operator's word"}
		}
	case store.Timeout:
		now.What = "Timeout: nobody knows how its last spin ended"
	}
	return slices.Concat(events, past, []event{now})
}
