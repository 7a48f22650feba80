package render_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/rivo/uniseg"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/render"
	"github.com/signal-spindle/spindle/store"
)

const hostile = "a\x1b[2J\r\n\u009b\u202e\u2066\u2028\U000e0041b"

var now = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)

func TestJSONIsSafeAndDecodesToTheSame(t *testing.T) {
	var b strings.Builder
	require.NoError(t, render.JSON(&b, hostile))
	assert.Regexp(t, `^[ -~]+\n$`, b.String())
	var back string
	require.NoError(t, json.Unmarshal([]byte(b.String()), &back))
	assert.Equal(t, hostile, back)
}

func TestNoStoredTextReachesTheTerminalRaw(t *testing.T) {
	signal := store.Signal{
		ID: hostile, Queue: hostile, Phase: store.Blocked, Fingerprint: hostile, Target: hostile, ClaimedBy: hostile,
		Group: hostile, Schedule: hostile, BlockReason: hostile, Damage: hostile, Payload: json.RawMessage(hostile),
		History: []store.Attempt{{Worker: hostile, Error: hostile, Outcome: hostile}},
	}
	worked := store.Signal{
		Kind: hostile, Labels: store.Labels{hostile: hostile, "instance": hostile}, IdempotencyKey: hostile, Traceparent: hostile,
		Phase: store.Processing, Progress: store.Progress{Note: hostile}, Log: hostile, StepsBegun: []string{hostile},
		Checkpoint: json.RawMessage("\"\u202e\u009b\""), Output: json.RawMessage(hostile),
		Steps: []store.Step{{Name: hostile, Result: json.RawMessage(hostile)}, {ResultDropped: hostile}},
	}
	doubted := worked
	doubted.Phase, doubted.RequiresManualReview, doubted.OutputDropped = store.Timeout, true, hostile
	var b strings.Builder
	for _, listing := range []render.Listing[store.Signal]{render.ListView{Now: now}.Table(&b), render.JSONListing(&b)} {
		for _, s := range []store.Signal{signal, worked, doubted} {
			require.NoError(t, listing.Add(s))
			b.WriteString(render.SignalView{Full: true}.Text(s, now))
		}
		require.NoError(t, listing.End())
	}
	b.WriteString(render.StatsView{}.Text(render.Overview{Stats: store.Stats{
		Queues:  []store.QueueStats{{Name: hostile, Alerting: true, Unserved: true, AwaitingReview: 1}},
		Workers: []store.WorkerStats{{WorkerInfo: store.WorkerInfo{ID: hostile, Host: hostile, Queues: []string{hostile}}}},
	}, Limits: []store.QueueLimits{{Queue: hostile}}, Approvals: []store.ApprovalStats{{Queue: hostile}}}))
	for _, listing := range []render.Listing[store.AuditEntry]{render.AuditTable(&b, 0, now), render.AuditJSON(&b)} {
		require.NoError(t, listing.Add(store.AuditEntry{Actor: hostile, Reason: hostile, Queue: hostile, Kind: hostile, Detail: hostile, Schedule: hostile}))
		require.NoError(t, listing.End())
	}
	b.WriteString(render.Limits(store.QueueLimits{Queue: hostile}, now))
	schedule := store.ScheduleStatus{
		Schedule:   store.Schedule{Name: hostile, Cron: hostile, Zone: hostile, Request: store.Request{Queue: hostile, Kind: hostile}},
		LastSignal: hostile, Trouble: hostile,
	}
	b.WriteString(render.Schedule(schedule, now) + render.Schedules([]store.ScheduleStatus{schedule}, 0, now))
	assert.Regexp(t, `^[ -~\n]+$`, b.String())
}

func TestAListingSaysWhatASignalIsAndHowItStands(t *testing.T) {
	list := func(width int, signals ...store.Signal) string {
		var b strings.Builder
		listing := render.ListView{Width: width, Now: now}.Table(&b)
		for _, s := range signals {
			s.ID = strings.Repeat("0", 26)
			require.NoError(t, listing.Add(s))
		}
		require.NoError(t, listing.End())
		return b.String()
	}
	plain := store.Signal{Fingerprint: "plain"}
	assert.Regexp(t, `FINGERPRINT\n.* plain\n`, list(0, plain))
	assert.Contains(t, list(80, store.Signal{Queue: "shop", Payload: []byte(`{"order":7}`)}, store.Signal{Queue: "mail-bulk", Phase: store.Completed, Kind: "a-kind-with-a-long-name"}), `{"order":7}`)

	alert := store.Signal{Kind: "DiskFull", Fingerprint: strings.Repeat("f", 64), Labels: store.Labels{"instance": "db-1"}}
	spinning, snoozed, doubted := alert, alert, alert
	spinning.Phase, spinning.Progress = store.Processing, store.Progress{Done: 1, Total: 4}
	snoozed.Phase, snoozed.Snoozes, snoozed.RunAt = store.Pending, 1, now.Add(time.Hour)
	doubted.Phase, doubted.RequiresManualReview, doubted.StepsBegun = store.Timeout, true, []string{"charge-card"}
	for _, width := range []int{0, 80} {
		assert.Regexp(t, `SIGNAL +NOTE\n.* plain .*\n.* DiskFull on db-1 +1 of 4 \(25%\)\n.* snoozed, due .*\n.* step "charge-card"`,
			list(width, plain, spinning, snoozed, doubted))
	}
}

func TestMuchWorkIsCutUnlessAllIsAskedFor(t *testing.T) {
	s := store.Signal{
		Output:     json.RawMessage(`"` + strings.Repeat("é", 100_000) + `end"`),
		Checkpoint: json.RawMessage(`[` + strings.Repeat("1,", 100_000) + `"end"]`),
		StepsBegun: []string{"pay"},
	}
	for i := range 1000 {
		s.Steps = append(s.Steps, store.Step{Name: fmt.Sprint("row-", i), Result: json.RawMessage(`"` + strings.Repeat("x", 1000) + `end"`)})
	}
	short := render.Signal(s, now)
	assert.Less(t, len(short), 16<<10)
	assert.True(t, utf8.ValidString(short))
	assert.NotContains(t, short, `end"`)
	assert.Regexp(t, `(?s)1000  row-999 .*1001  pay +once +in doubt.*950 earlier steps.*start of 200007 bytes.*start of 200005 bytes`, short)
	assert.Equal(t, 1002, strings.Count(render.SignalView{Full: true}.Text(s, now), `end"`))
}

func TestARetrysReportTellsStepsInDoubtFromAtMostOnce(t *testing.T) {
	doubted, once := store.Signal{ID: "A", StepsBegun: []string{"pay", "mail\x1b"}}, store.Signal{ID: "B", AtMostOnce: true}
	report := store.Report{
		Summary: store.Summary{Changed: 1}, Phases: map[store.Phase]int{store.Timeout: 1}, Counted: []store.Sighting{{ID: "A"}},
		Reruns: store.Reruns{Count: 1, First: []store.Signal{doubted}},
	}
	assert.Equal(t, `1 signal retried, 0 skipped.
  found 1 Timeout; 0 at most once
  recorded as done: step "pay"
  in doubt, and to run again: step "mail\x1b" of A
`, render.Report(store.Decision{StepsDone: []string{"pay"}}, report, "retried"))

	report.Reruns.Count = 30
	assert.Contains(t, render.Report(store.Decision{}, report, "retried"), "the selection has 30 signals with a once step to run again\n")
	report.Reruns.First, report.Reruns.AtMostOnce, report.AtMostOnce = []store.Signal{once}, 29, 29
	assert.Contains(t, render.Report(store.Decision{}, report, "retried"), "29 at-most-once signals and 1 signal with a once step to run again\n")
}

func TestTablesFit(t *testing.T) {
	id, wide := strings.Repeat("0", 26), strings.Repeat("日本語", 40)
	signal := store.Signal{ID: id, Queue: wide, Phase: store.Processing, Fingerprint: wide, Target: wide, ClaimedBy: wide, Damage: wide}
	stats := store.Stats{
		Queues:  []store.QueueStats{{Name: wide, Phases: map[store.Phase]int64{store.Failed: 1e9, store.Timeout: 1}}},
		Workers: []store.WorkerStats{{WorkerInfo: store.WorkerInfo{ID: wide, Host: wide}, Pulse: store.PulseStopped}},
	}
	for width := 52; width < 200; width++ {
		var b strings.Builder
		listing := render.ListView{Width: width, Now: now}.Table(&b)
		require.NoError(t, listing.Add(signal))
		require.NoError(t, listing.End())
		require.Contains(t, b.String(), id)
		for line := range strings.SplitSeq(b.String()+render.StatsView{Width: width}.Tables(stats), "\n") {
			require.LessOrEqual(t, uniseg.StringWidth(line), width, line)
		}
	}
}

func TestStatsWarnOfAnOldSweep(t *testing.T) {
	view := func(at time.Time) string {
		stats := store.Stats{At: at, LastSweepAt: new(now.Add(-time.Minute))}
		return render.StatsView{}.Text(render.Overview{Stats: stats.JudgedBy(store.Standards{SweepWithin: store.Duration(time.Minute)})})
	}
	assert.NotContains(t, view(now), "WARNING")
	assert.Contains(t, view(now.Add(time.Second)), "no distributor is sweeping")
}

func TestStatsWarnOfOldWorkersAndMissingIndexes(t *testing.T) {
	text := render.StatsView{}.Text(render.Overview{Stats: store.Stats{MissingIndexes: []string{"hold"}, Workers: []store.WorkerStats{
		{WorkerInfo: store.WorkerInfo{ID: "new"}}, {WorkerInfo: store.WorkerInfo{ID: "old"}, Outdated: true},
	}}})
	assert.Contains(t, text, "WARNING: indexes are missing: hold.")
	assert.Contains(t, text, "WARNING: workers of an earlier release are checked in: old.")
}
