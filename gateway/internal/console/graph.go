package console

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// graphTimeout leaves time to show the rest of a signal's page without its drawing.
const graphTimeout = pageTimeout * 2 / 3

// A drawing shows a signal among its relatives. Work flows from left to right, a column to each generation.
// The boxes are HTML, so that their text wraps and can be read aloud. Only the arrows between them are SVG.
type drawing struct {
	Columns []graphColumn
	// Unread says that the store failed, or did not answer in time.
	Unread bool
}

type graphColumn struct {
	// ID names the column by its distance from the signal, so that a refresh finds it again.
	ID, Heading string
	Boxes       []graphBox
	// Caveat says what the column leaves out.
	Caveat string
	// Arrows come from the column before.
	Arrows []arrow
}

// An arrow joins the middles of two boxes. Its ends are in hundredths of the columns' height.
type arrow struct{ From, To float64 }

// A graphBox is one signal, or a group of them.
type graphBox struct {
	// Title is empty for one signal, whose own name says enough.
	Title string
	// State has the phase that the box shows. It is zero for signals that are gone.
	State   store.Signal
	Current bool
	Members []graphMember
	// List leads to more members than the box shows, and ListLabel is its text.
	List, ListLabel string
	// Ties says in words what the arrows show, where there is a choice.
	Ties string

	links []int
}

type graphMember struct {
	ID, Name, Note string
}

// drawingOf returns nothing, and asks the store nothing, for a signal that has no relatives.
func (v *visit) drawingOf(s store.Signal) drawing {
	if s.Dependencies.IsZero() && !s.HasDependents {
		return drawing{}
	}
	ctx, cancel := context.WithTimeout(v.ctx, graphTimeout)
	defer cancel()
	graph, err := v.view.DependencyGraph(ctx, s.ID)
	if err != nil {
		v.cfg.Logger.Warn().Str("signal", s.ID).Err(err).Msg("cannot draw a signal's dependencies")
		return drawing{Unread: true}
	}
	return draw(s, graph, v.now())
}

func draw(s store.Signal, graph store.DependencyGraph, now time.Time) drawing {
	before := columnsOf(graph.Dependencies, "before", "Depends on", now)
	after := columnsOf(graph.Dependents, "after", "Needed by", now)
	if len(before)+len(after) == 0 {
		return drawing{}
	}
	slices.Reverse(before)
	self := graphBox{Title: cmp.Or(wire.Caption(s), shortID(s.ID)), State: s, Current: true}
	columns := slices.Concat(before, []graphColumn{{ID: "self", Heading: "This signal", Boxes: []graphBox{self}}}, after)

	for i := 1; i < len(columns); i++ {
		left, right := &columns[i-1], &columns[i]
		if i <= len(before) {
			right.Arrows = tie(left, right, "Needed by", func(far, near float64) arrow { return arrow{far, near} })
		} else {
			right.Arrows = tie(right, left, "Depends on", func(far, near float64) arrow { return arrow{near, far} })
		}
	}
	return drawing{Columns: columns}
}

// tie returns the arrows between a column and the next one toward the signal, and puts them in words too.
func tie(far, near *graphColumn, verb string, join func(far, near float64) arrow) (arrows []arrow) {
	for i := range far.Boxes {
		box := &far.Boxes[i]
		if near.ID == "self" {
			box.links = []int{0}
		}
		for _, link := range box.links {
			arrows = append(arrows, join(far.middleOf(i), near.middleOf(link)))
		}
		if len(near.Boxes) > 1 && len(box.links) > 0 {
			box.Ties = verb + " " + strings.Join(seq.Map(box.links, func(link int) string { return near.Boxes[link].name() }), ", ")
		}
	}
	return arrows
}

// middleOf relies on the stylesheet, which gives every box of a column the same share of its height.
func (col graphColumn) middleOf(box int) float64 {
	return 100 * (float64(box) + 0.5) / float64(len(col.Boxes))
}

func (b graphBox) name() string {
	name := b.Title
	if name == "" {
		name = b.Members[0].Name
	}
	return fmt.Sprintf("%s (%s)", name, b.State.Phase) // one kind has a box for each phase
}

// columnsOf returns the nearest generation first.
func columnsOf(lineage store.Lineage, side, nearest string, now time.Time) (columns []graphColumn) {
	for i, generation := range lineage.Generations {
		col, total := graphColumn{ID: fmt.Sprintf("%s-%d", side, i+1)}, generation.Gone
		for _, group := range generation.Groups {
			col.Boxes, total = append(col.Boxes, boxOf(group, now)), total+group.Count
		}
		if generation.Gone > 0 {
			col.Boxes = append(col.Boxes, graphBox{Title: number(int64(generation.Gone)) + " no longer stored"})
		}
		col.Heading = fmt.Sprintf("%d steps %s", i+1, side)
		if i == 0 {
			col.Heading = nearest
		}
		if total > 1 || generation.Cut {
			col.Heading += " · " + number(int64(total))
		}
		switch {
		case generation.Cut:
			col.Heading += "+"
			col.Caveat = "Too many to read whole: there may be more than these."
		case lineage.Continues && i == len(lineage.Generations)-1:
			col.Caveat = "More come " + side + "."
		}
		columns = append(columns, col)
	}
	return columns
}

func boxOf(group store.SignalGroup, now time.Time) graphBox {
	box := graphBox{State: store.Signal{Phase: group.Phase, RequiresManualReview: group.RequiresManualReview}, links: group.Links}
	switch count := number(int64(group.Count)); {
	case group.Count == 1 && len(group.Examples) == 1:
		s := group.Examples[0]
		box.Members = []graphMember{{s.ID, cmp.Or(wire.Caption(s), shortID(s.ID)), noteOn(s, now)}}
		return box
	case group.Kinds > 1:
		box.Title = fmt.Sprintf("%s of %s kinds", count, number(int64(group.Kinds)))
	case group.Kind == "":
		box.Title = count + " signals"
	default:
		box.Title = count + " × " + group.Kind
	}
	box.Members = seq.Map(group.Examples, func(s store.Signal) graphMember {
		name := strings.TrimPrefix(strings.TrimPrefix(wire.Title(s), group.Kind), " ") // the box has the kind
		if inner, ok := strings.CutPrefix(name, "("); ok && group.Kind != "" {
			name = strings.TrimSuffix(inner, ")")
		}
		return graphMember{s.ID, cmp.Or(name, shortID(s.ID)), noteOn(s, now)}
	})
	if group.Count > len(box.Members) {
		box.List, box.ListLabel = link("/signals", "id", strings.Join(group.IDs, ",")), fmt.Sprintf("List all %d", group.Count)
		if len(group.IDs) < group.Count {
			box.ListLabel = fmt.Sprintf("List %d of them", len(group.IDs))
		}
		if group.Phase == store.Completed { // none of them is more worth a look than another
			box.Members = nil
		}
	}
	return box
}

// noteOn says in a few words what has gone wrong with s, or how long it has been as it is.
func noteOn(s store.Signal, now time.Time) string {
	failure := wire.Gist(lastAttempt(s).Error)
	switch {
	case s.Damage != "":
		return "damaged"
	case s.Phase == store.Completed, s.CancelReason == store.CancelDependency:
		return ""
	case s.Phase == store.Cancelled:
		return cmp.Or(string(s.CancelReason), "by an operator")
	case s.Phase == store.Waiting:
		return "for " + wire.Awaited(s)
	case s.Phase == store.Processing && s.Acknowledged:
		return fmt.Sprintf("attempt %d, for %s", s.Attempt, text.Span(max(now.Sub(s.StartedAt), 0)))
	case s.Phase == store.Pending && failure != "":
		return "to be tried again: " + failure
	case s.Phase == store.Pending:
		return "due " + text.Ago(s.RunAt, now)
	}
	return failure
}

// shortID keeps the end of an id, which is where those of one batch differ.
func shortID(id string) string {
	const kept = 8
	if len(id) <= kept {
		return id
	}
	return "…" + strings.ToValidUTF8(id[len(id)-kept:], "")
}
