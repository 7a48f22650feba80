package render

import (
	"cmp"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/store"
)

// AuditTable returns a table that fits width, unless that is 0. With no entries it writes nothing.
func AuditTable(w io.Writer, width int, now time.Time) Listing[store.AuditEntry] {
	return &auditTable{w: w, width: width, now: now, table: table{columns: []column{
		{title: "WHEN"},
		{title: "ACTOR", least: 10},
		{title: "ACTION"},
		{title: "ON", least: 26}, // an id stays whole
		{title: "QUEUE", least: 9, spare: 3},
		{title: "DETAIL", least: 20, spare: 2},
		{title: "REASON", least: 14, spare: 1},
	}}}
}

type auditTable struct {
	table
	w     io.Writer
	width int
	now   time.Time
}

func (l *auditTable) Add(e store.AuditEntry) error {
	subject, details := e.Signal, []string{e.Kind, e.Detail}
	switch {
	case e.Schedule != "":
		subject, details = "schedule "+e.Schedule, append(details, e.Signal)
	case e.Signal == "":
		subject = "queue " + e.Queue
	case e.Phase != "":
		details = append(details, "was "+string(e.Phase))
	}
	details = slices.DeleteFunc(details, func(detail string) bool { return detail == "" })
	when := e.At.UTC().Format(time.RFC3339)
	if l.width > 0 && l.width < roomForDates {
		when = text.Ago(e.At, l.now)
	}
	l.add(when, cmp.Or(e.Actor, noActor), string(e.Action), subject, e.Queue, strings.Join(details, "; "), e.Reason)
	return nil
}

// roomForDates is the width below which whole dates would crowd the reasons out.
const roomForDates = 100

// noActor stands for the actor of a change that was made in Go, and named none.
const noActor = "a program"

func (l *auditTable) End() error {
	if len(l.rows) == 0 {
		return nil
	}
	_, err := io.WriteString(l.w, l.text(l.width))
	return err
}

// AuditJSON returns a JSON array, with an entry on each line.
func AuditJSON(w io.Writer) Listing[store.AuditEntry] { return &jsonArray[store.AuditEntry]{w: w} }
