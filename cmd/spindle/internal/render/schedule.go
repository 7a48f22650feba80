package render

import (
	"fmt"
	"strconv"
	"time"

	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// Schedule says in a line when a schedule ticks.
func Schedule(s store.ScheduleStatus, now time.Time) string {
	state := "is paused"
	if !s.Paused {
		state = fmt.Sprintf("next ticks %s (%s)", nextTick(s.NextAt, now), s.NextAt.UTC().Format(time.RFC3339))
	}
	return text.Escape(fmt.Sprintf("Schedule %s (%s, to queue %s) %s.", s.Name, wire.Recurrence(s.Schedule), s.Request.Queue, state)) + "\n"
}

// Schedules returns a table that fits width, unless that is 0.
func Schedules(all []store.ScheduleStatus, width int, now time.Time) string {
	t := table{columns: []column{
		{title: "NAME", least: 16},
		{title: "TICKS", least: 20},
		{title: "QUEUE", least: 9, spare: 2},
		{title: "KIND", least: 9, spare: 6},
		{title: "NEXT"},
		{title: "LAST", spare: 1},
		{title: "FIRED", number: true, spare: 4},
		{title: "MISSED", number: true, spare: 3},
		{title: "OVERLAPPED", number: true, spare: 5},
		{title: "LAST SIGNAL", spare: 7},
		{title: "NOTE", least: 14, spare: 1},
	}}
	for _, s := range all {
		next, last := "", ""
		if s.Paused {
			next = "paused"
		} else if !s.NextAt.IsZero() {
			next = nextTick(s.NextAt, now)
		}
		if !s.LastAt.IsZero() {
			last = text.Ago(s.LastAt, now)
		}
		t.add(s.Name, wire.Recurrence(s.Schedule), s.Request.Queue, s.Request.Kind, next, last,
			strconv.FormatInt(s.Fired, 10), strconv.FormatInt(s.MissedTicks, 10), strconv.FormatInt(s.Overlapped, 10), s.LastSignal, scheduleNote(s))
	}
	return t.text(width)
}

// nextTick is [text.Ago], but does not speak of the coming second as past.
func nextTick(at, now time.Time) string {
	if left := at.Sub(now); left > 0 && left < time.Second {
		return "in under 1s"
	}
	return text.Ago(at, now)
}

func scheduleNote(s store.ScheduleStatus) string {
	switch {
	case s.Trouble != "":
		return cut("cannot fire: "+s.Trouble, noteWidth)
	case s.Backlog > 0:
		return text.Count(s.Backlog, "missed tick") + " to make up"
	}
	return ""
}
