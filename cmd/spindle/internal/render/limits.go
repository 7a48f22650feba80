package render

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// Limits tells about one queue's limits.
func Limits(q store.QueueLimits, now time.Time) string {
	lines := fmt.Sprintf("Queue %s has no limits.\n", text.Escape(q.Queue))
	if limits := wire.LimitsText(q.Limits); limits != "" {
		lines = fmt.Sprintf("Queue %s is limited to %s.\n  %s held now\n", text.Escape(q.Queue), limits, text.Count(q.Claims, "claim"))
	}
	if note := limitNote(q, now); note != "" {
		lines += "  " + note + "\n"
	}
	return lines
}

func limitNote(q store.QueueLimits, now time.Time) string {
	switch {
	case q.ThrottledUntil.After(now):
		return "throttled by a handler, which ends " + text.Ago(q.ThrottledUntil, now)
	case q.ThrottledGroups > 0:
		return text.Count(q.ThrottledGroups, "group") + " throttled by handlers"
	case q.HeldBack:
		return "due signals are held back"
	}
	return ""
}

func (v StatsView) limits(queues []store.QueueLimits, now time.Time) string {
	t := table{columns: []column{
		{title: "LIMITED QUEUE", least: 16}, {title: "CLAIMS", number: true}, {title: "LIMITS", least: 24}, {title: "NOTE", least: 14, spare: 1},
	}}
	for _, q := range queues {
		t.add(q.Queue, strconv.Itoa(q.Claims), cmp.Or(wire.LimitsText(q.Limits), "none"), limitNote(q, now))
	}
	return t.text(v.Width)
}
