package render_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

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
		BlockReason: hostile, Damage: hostile, Payload: json.RawMessage(hostile),
		History: []store.Attempt{{Worker: hostile, Error: hostile, Outcome: hostile}},
	}
	var b strings.Builder
	for _, listing := range []render.Listing{render.TableListing(&b, 0, now), render.JSONListing(&b)} {
		require.NoError(t, listing.Add(signal))
		require.NoError(t, listing.End())
	}
	b.WriteString(render.Signal(signal, now))
	b.WriteString(render.StatsView{}.Text(store.Stats{
		Queues:  []store.QueueStats{{Name: hostile, ReclaimRatio: 1, AwaitingReview: 1}},
		Workers: []store.WorkerStats{{WorkerInfo: store.WorkerInfo{ID: hostile, Host: hostile, Queues: []string{hostile}}}},
	}))
	assert.Regexp(t, `^[ -~\n]+$`, b.String())
}

func TestTablesFit(t *testing.T) {
	id, wide := strings.Repeat("0", 26), strings.Repeat("日本語", 40)
	signal := store.Signal{ID: id, Queue: wide, Phase: store.Processing, Fingerprint: wide, Target: wide, ClaimedBy: wide, Damage: wide}
	stats := store.Stats{
		Queues:  []store.QueueStats{{Name: wide, Phases: map[store.Phase]int64{store.Failed: 1e9, store.Timeout: 1}}},
		Workers: []store.WorkerStats{{WorkerInfo: store.WorkerInfo{ID: wide, Host: wide}}},
	}
	for width := 52; width < 200; width++ {
		var b strings.Builder
		listing := render.TableListing(&b, width, now)
		require.NoError(t, listing.Add(signal))
		require.NoError(t, listing.End())
		require.Contains(t, b.String(), id)
		for line := range strings.SplitSeq(b.String()+render.StatsView{Width: width}.Tables(stats), "\n") {
			require.LessOrEqual(t, uniseg.StringWidth(line), width, line)
		}
	}
}

func TestStatsWarnOfAnOldSweep(t *testing.T) {
	view, swept := render.StatsView{Stale: time.Minute}, now.Add(-time.Minute)
	assert.NotContains(t, view.Text(store.Stats{At: now, LastSweepAt: &swept}), "WARNING")
	assert.Contains(t, view.Text(store.Stats{At: now.Add(time.Second), LastSweepAt: &swept}), "no distributor is sweeping")
}

func TestStatsWarnOfOldWorkersAndMissingIndexes(t *testing.T) {
	text := render.StatsView{}.Text(store.Stats{MissingIndexes: []string{"hold"}, Workers: []store.WorkerStats{
		{WorkerInfo: store.WorkerInfo{ID: "new"}}, {WorkerInfo: store.WorkerInfo{ID: "old"}, Outdated: true},
	}})
	assert.Contains(t, text, "WARNING: indexes are missing: hold.")
	assert.Contains(t, text, "WARNING: workers of an earlier release are checked in: old.")
}
