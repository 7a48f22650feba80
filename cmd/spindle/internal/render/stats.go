package render

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// A StatsView lays out a database's statistics.
type StatsView struct {
	// Width is the terminal's, or 0 for no limit.
	Width int
}

// An Overview is a database's statistics, with what keeps its signals from starting.
type Overview struct {
	store.Stats
	Limits    []store.QueueLimits   `json:"limits,omitempty"`
	Approvals []store.ApprovalStats `json:"approvals,omitempty"`
}

// Text puts the warnings first, then the queues and the workers, and then any limits and approvals.
func (v StatsView) Text(overview Overview) string {
	stats := overview.Stats
	var parts []string
	if lines := warnings(stats); len(lines) > 0 {
		parts = append(parts, strings.Join(lines, "\n")+"\n")
	}
	parts = append(parts, v.Tables(stats))
	if len(overview.Limits) > 0 {
		parts = append(parts, v.limits(overview.Limits, stats.At))
	}
	if len(overview.Approvals) > 0 {
		parts = append(parts, approvals(overview.Approvals, stats.At))
	}
	if stats.LastSweepAt != nil {
		parts = append(parts, fmt.Sprintf("Last sweep: %s. Reclaims are those of the last %s.\n",
			text.Ago(*stats.LastSweepAt, stats.At), text.Duration(time.Duration(stats.Standards.RateWindow))))
	}
	return strings.Join(parts, "\n")
}

// Tables has only the queues and the workers.
func (v StatsView) Tables(stats store.Stats) string {
	return v.queues(stats.Queues) + "\n" + v.workers(stats)
}

func warnings(stats store.Stats) (lines []string) {
	warn := func(remedy, format string, args ...any) {
		lines = append(lines, "WARNING: "+text.Escape(fmt.Sprintf(format, args...)), "  "+text.Escape(remedy))
	}
	if stats.Unswept {
		warn("Run `spindle distributor`.", "no distributor is sweeping, so a dead worker's claims stay put.")
	}
	if len(stats.MissingIndexes) > 0 {
		warn("Run `spindle migrate`.", "indexes are missing: %s.", strings.Join(stats.MissingIndexes, ", "))
	}
	if outdated := wire.OutdatedWorkers(stats); outdated != "" {
		warn("Replace every process before you use the newer fields of a signal.", "workers of an earlier release are checked in: %s.", outdated)
	}
	for _, q := range stats.Queues {
		if q.Alerting {
			warn("See `spindle ls --reclaimed --queue "+q.Name+"`.",
				"%d of %d claims on %s were reclaimed, above the %.3g%% limit.", q.Reclaimed, q.Ended, q.Name, 100*stats.Standards.ReclaimAlert)
		}
		if q.Unserved {
			warn("Run `spindle worker --queue "+q.Name+" -- CMD`.", "%s has signals that are due, and no live worker.", q.Name)
		}
		if q.AwaitingReview > 0 {
			warn("See `spindle ls --review --queue "+q.Name+"`.", "%s has %s awaiting review.", q.Name, text.Count(q.AwaitingReview, "signal"))
		}
	}
	return lines
}

func (v StatsView) queues(queues []store.QueueStats) string {
	if len(queues) == 0 {
		return "No signals yet. Submit one with `spindle send`.\n"
	}
	t := table{columns: []column{{title: "QUEUE", least: 16}}}
	used := map[store.Phase]bool{store.Pending: true, store.Processing: true, store.Completed: true}
	for _, q := range queues {
		for phase, n := range q.Phases {
			used[phase] = used[phase] || n > 0
		}
	}
	spare := map[store.Phase]int{store.Blocked: 1, store.Waiting: 1, store.Failed: 1, store.Timeout: 2, store.Completed: 3, store.Cancelled: 5}
	phases := slices.DeleteFunc(store.Phases(), func(phase store.Phase) bool { return phase == store.Waiting && !used[phase] })
	for _, phase := range phases {
		c := column{title: strings.ToUpper(string(phase)), number: true, spare: spare[phase]}
		if !used[phase] {
			c.spare = 6 // a column of zeros is the first to go
		}
		t.columns = append(t.columns, c)
	}
	t.columns = append(t.columns, column{title: "OLDEST", number: true, spare: 4}, column{title: "RECLAIMS", number: true})

	for _, q := range queues {
		row, oldest := []string{q.Name}, ""
		if q.Paused {
			row[0] = "(paused) " + q.Name
		}
		for _, phase := range phases {
			row = append(row, strconv.FormatInt(q.Phases[phase], 10))
		}
		if q.OldestPending > 0 {
			oldest = text.Span(time.Duration(q.OldestPending))
		}
		t.add(append(row, oldest, fmt.Sprintf("%.1f%%", 100*q.ReclaimRatio))...)
	}
	return t.text(v.Width)
}

func approvals(queues []store.ApprovalStats, now time.Time) (lines string) {
	for _, q := range queues {
		lines += fmt.Sprintf("%s has %s awaiting approval, the oldest from %s.\n", text.Escape(q.Queue), text.Count(q.Awaiting, "signal"), text.Ago(q.OldestAt, now))
	}
	return lines + "  See `spindle ls --awaiting-approval`.\n"
}

func (v StatsView) workers(stats store.Stats) string {
	if len(stats.Workers) == 0 {
		return "No workers. Start one with `spindle worker`.\n"
	}
	t := table{columns: []column{
		{title: "WORKER", least: 24},
		{title: "HOST", least: 12, spare: 4},
		{title: "QUEUES", least: 12, spare: 2},
		{title: "PULSE"},
		{title: "HEARTBEAT", spare: 1},
		{title: "SLOTS", number: true, spare: 3},
		{title: "HELD", number: true},
		{title: "RECLAIMED", number: true},
	}}
	for _, w := range stats.Workers {
		heartbeat, slots := "unknown", ""
		if !w.LastHeartbeat.IsZero() {
			heartbeat = text.Ago(w.LastHeartbeat, stats.At)
		}
		if w.Slots > 0 {
			slots = strconv.Itoa(w.Slots)
		}
		t.add(w.ID, w.Host, strings.Join(w.Queues, ","), string(w.Pulse), heartbeat, slots,
			strconv.FormatInt(w.ClaimsHeld, 10), strconv.FormatInt(w.RecentReclaims, 10))
	}
	return t.text(v.Width)
}

// Screen returns what redraws a terminal of this size with text, which it cuts to fit.
func Screen(text string, width, height int) string {
	const home, eraseLine, eraseBelow = "\x1b[H", "\x1b[K", "\x1b[J"
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	if room := height - 1; room > 1 && len(lines) > room {
		lines = append(lines[:room-1], fmt.Sprintf("… and %d more lines", len(lines)-room+1))
	}
	screen := home
	for _, line := range lines {
		if width > 0 {
			line = cut(line, width)
		}
		screen += eraseLine + line + "\n"
	}
	return screen + eraseBelow
}
