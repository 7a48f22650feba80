package render

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// A Listing lays out rows that come page by page, and keeps no more of them than it will show.
type Listing[T any] interface {
	Add(T) error
	// End finishes the listing.
	End() error
}

// A ListView lays out signals, a row for each.
type ListView struct {
	// Width is the terminal's, or 0 for no limit.
	Width int
	// Now is what ages and due times count from.
	Now time.Time
	// HeldBack, if set, says why a limit keeps a signal back.
	HeldBack func(store.Signal) string
	// Sought is text that was searched for, which a payload's excerpt is to show.
	Sought string
}

// Table returns a table that fits the width. With no signals it writes nothing.
func (v ListView) Table(w io.Writer) Listing[store.Signal] {
	l := &tableListing{ListView: v, w: w, table: table{columns: []column{
		{title: "ID"},
		{title: "QUEUE", least: 9, spare: 2},
		{title: "PHASE"},
		{title: "ATTEMPT", spare: 6, number: true},
		{title: "SEEN", spare: 7, number: true},
		{title: "CREATED", spare: 3},
		{title: "FINGERPRINT", least: 14, spare: 4},
		{title: "TARGET", least: 12, spare: 8},
		{title: "GROUP", least: 12, spare: 9},
		{title: "WORKER", least: 12, spare: 5},
		{title: "NOTE", least: 14, spare: 1},
		{title: "PAYLOAD", least: 16, spare: 2},
	}}}
	if v.Sought != "" { // the excerpt goes last, and is wide enough to reach the text
		l.columns[noteColumn].spare, l.columns[payloadColumn] = 2, column{title: "PAYLOAD", least: 40, spare: 1}
	}
	return l
}

type tableListing struct {
	ListView
	table
	w io.Writer
}

// The columns that adapt to their rows.
const queueColumn, titleColumn, noteColumn, payloadColumn = 1, 6, 10, 11

// noteWidth keeps a long error or label from swamping a table that has no width to fit.
const noteWidth = 120

func (l *tableListing) Add(s store.Signal) error {
	title := s.Fingerprint
	if s.Kind != "" {
		title, l.columns[titleColumn] = cut(wire.Title(s), noteWidth), column{title: "SIGNAL", least: 18, spare: l.columns[noteColumn].spare}
	}
	excerpt := wire.Excerpt(s.Payload, l.Sought)
	if title == "" && excerpt != "" { // nothing else says what the signal is
		l.columns[payloadColumn].spare = 1
	}
	if wire.Doubt(s) != "" {
		l.columns[noteColumn].least = 20 // room for the step's name
	}
	heldBack := ""
	if l.HeldBack != nil {
		heldBack = l.HeldBack(s)
	}
	l.add(s.ID, s.Queue, string(s.Phase), fmt.Sprintf("%d/%d", s.Attempt, s.MaxAttempts),
		strconv.FormatInt(s.Deduplication.OccurrenceCount, 10), text.Ago(s.CreatedAt, l.Now),
		title, s.Target, s.Group, s.ClaimedBy, cut(note(s, heldBack, l.Now), noteWidth), excerpt)
	return nil
}

func (l *tableListing) End() error {
	if len(l.rows) == 0 {
		return nil
	}
	// A queue that is the same in every row is the first thing to spare.
	if !slices.ContainsFunc(l.rows, func(row []string) bool { return row[queueColumn] != l.rows[0][queueColumn] }) {
		l.columns[queueColumn].spare = len(l.columns)
	}
	_, err := io.WriteString(l.w, l.text(l.Width))
	return err
}

// note says what an operator would want to know first.
func note(s store.Signal, heldBack string, now time.Time) string {
	if s.Damage != "" {
		return "damaged: " + s.Damage
	}
	var notes []string
	switch {
	case s.RequiresManualReview:
		if doubt := wire.Doubt(s); doubt != "" {
			return doubt + "; awaits review" // the step comes first, as a narrow column is cut
		}
		notes = append(notes, "awaits review")
	case s.Phase == store.Waiting && s.RunAt.Sub(now) >= time.Second:
		return "waits for " + wire.Awaited(s) + "; due " + text.Ago(s.RunAt, now)
	case s.Phase == store.Waiting:
		return "waits for " + wire.Awaited(s)
	case s.CancelReason != "":
		return wire.Cancellation(s)
	case s.FollowUpsDropped != "":
		return "follow-ups dropped: " + s.FollowUpsDropped
	case s.Phase == store.Blocked:
		notes = append(notes, "unblocks "+text.Ago(s.BlockedUntil, now))
	case s.Phase == store.Processing && s.CancelRequested:
		notes = append(notes, "cancelling")
	case s.Phase == store.Processing && !s.Progress.IsZero():
		notes = append(notes, wire.Progress(s.Progress))
	case heldBack != "":
		notes = append(notes, "held back: "+heldBack)
	case wire.Snoozed(s, now):
		notes = append(notes, "snoozed, due "+text.Ago(s.RunAt, now))
	case s.Phase == store.Pending && s.RunAt.Sub(now) >= time.Second:
		notes = append(notes, "due "+text.Ago(s.RunAt, now))
	}
	if n := len(s.History); n > 0 {
		switch last := s.History[n-1]; {
		case last.Outcome == store.OutcomeReclaimed:
			notes = append(notes, "lost by "+last.Worker)
		case s.Phase != store.Completed && last.Error != "":
			notes = append(notes, wire.Gist(last.Error))
		}
	}
	if s.Storm.IsStorm {
		notes = append(notes, "storm")
	}
	if s.Schedule != "" {
		notes = append(notes, "by schedule "+s.Schedule)
	}
	return strings.Join(notes, "; ")
}

// JSONListing returns a JSON array, with a signal on each line.
func JSONListing(w io.Writer) Listing[store.Signal] {
	return &jsonListing{jsonArray[store.Signal]{w: w}}
}

type jsonListing struct{ jsonArray[store.Signal] }

func (l *jsonListing) Add(s store.Signal) error { return l.jsonArray.Add(encodable(s)) }

// encodable drops the values that damage has left unfit to stand in a JSON text.
func encodable(s store.Signal) store.Signal {
	values := []*json.RawMessage{&s.Payload, &s.Output, &s.Checkpoint}
	s.Steps = slices.Clone(s.Steps)
	for i := range s.Steps {
		values = append(values, &s.Steps[i].Result)
	}
	for _, value := range values {
		if !json.Valid(*value) {
			*value = nil
		}
	}
	return s
}
