package check_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/tests/internal/check"
	"github.com/signal-spindle/spindle/tests/internal/ledger"
)

var reclaimedAt = time.Unix(1000, 0)

// sound is a run in which w1 loses its claim on a, w2 completes it, and w2 then
// completes b, which has the same target and fingerprint.
func sound() check.Evidence {
	signal := func(id string, fence int64, history ...store.Attempt) store.Signal {
		return store.Signal{
			ID: id, Queue: "q", Target: "t", Fingerprint: "f", Phase: store.Completed, ClaimedBy: "w2", Fence: fence,
			Deduplication: store.Deduplication{OccurrenceCount: 1}, History: history,
		}
	}
	spin := func(id string, fence int64, worker string, start, end ledger.Instant, outcome ledger.Outcome) ledger.Spin {
		return ledger.Spin{Signal: id, Fence: fence, Worker: worker, Start: start, End: end, Outcome: outcome, SignalFree: true, TargetFree: true}
	}
	return check.Evidence{
		Signals: []store.Signal{
			signal("a", 2, store.Attempt{Fence: 1, Worker: "w1", Outcome: store.OutcomeReclaimed, At: reclaimedAt}),
			signal("b", 1),
		},
		Spins: []ledger.Spin{
			spin("a", 1, "w1", 10, 20, ledger.Stopped),
			spin("a", 2, "w2", 30, 40, ledger.Succeeded),
			spin("b", 1, "w2", 50, 60, ledger.Succeeded),
		},
		Receipts:      []check.Receipt{{Signal: "a", Sent: 1, Answered: 2}, {Signal: "b", Sent: 45, Answered: 46}},
		Completions:   []check.Claim{{Signal: "a", Fence: 2}, {Signal: "b", Fence: 1}},
		ReclaimCounts: map[string]int{"metric": 1},
	}
}

func TestTheCheckerFindsEachKindOfViolation(t *testing.T) {
	type evidence = *check.Evidence
	killed := func(e evidence) { e.Spins[0].End, e.Spins[0].Outcome = 0, "" }
	freeze := func(e evidence, worker string, to ledger.Instant) {
		e.Freezes = append(e.Freezes, check.Freeze{Worker: worker, From: 15, To: to})
	}
	for name, test := range map[string]struct {
		spoil  func(evidence)
		want   check.Rule
		fenced int
	}{
		"nothing wrong":           {spoil: func(evidence) {}},
		"a signal vanished":       {want: check.Lost, spoil: func(e evidence) { e.Receipts = append(e.Receipts, check.Receipt{Signal: "c"}) }},
		"an occurrence vanished":  {want: check.Lost, spoil: func(e evidence) { e.Receipts = append(e.Receipts, e.Receipts[0]) }},
		"left Pending":            {want: check.Unfinished, spoil: func(e evidence) { e.Signals = append(e.Signals, store.Signal{ID: "c", Phase: store.Pending}) }},
		"left Blocked":            {spoil: func(e evidence) { e.Signals = append(e.Signals, store.Signal{ID: "c", Phase: store.Blocked}) }},
		"a spin of no signal":     {want: check.Unclaimed, spoil: func(e evidence) { e.Spins = append(e.Spins, ledger.Spin{Signal: "c"}) }},
		"another worker's claim":  {want: check.Unclaimed, spoil: func(e evidence) { e.Spins[0].Worker = "w3" }},
		"two spins on one claim":  {want: check.Unclaimed, spoil: func(e evidence) { e.Spins[0].Fence, e.Spins[0].Worker = 2, "w2" }},
		"a claim rolled back":     {want: check.Unclaimed, spoil: func(e evidence) { e.Spins[0].Fence, e.Spins[0].Worker = 3, "w2" }},
		"a failure completed":     {want: check.Unearned, spoil: func(e evidence) { e.Spins[2].Outcome = ledger.Failed }},
		"completed with no spin":  {want: check.Unearned, spoil: func(e evidence) { e.Spins = e.Spins[:2] }},
		"two workers told so":     {want: check.CompletedTwice, spoil: func(e evidence) { e.Completions[0].Fence = 1 }},
		"a claim left no history": {want: check.CompletedTwice, spoil: func(e evidence) { e.Signals[1].Fence, e.Spins[2].Fence, e.Completions = 2, 2, nil }},
		"completed when released": {want: check.CompletedTwice, spoil: func(e evidence) {
			e.Signals[1].History = []store.Attempt{{Fence: 1, Worker: "w2", Outcome: store.OutcomeReleased}}
		}},
		"at most once, twice": {want: check.SpunTwice, spoil: func(e evidence) { e.Signals[0].AtMostOnce = true }},
		"spun, and expired":   {want: check.SpunCancelled, spoil: func(e evidence) { e.Signals[1].CancelReason = store.CancelExpired }},
		"one incident, twice": {want: check.IncidentTwice, spoil: func(e evidence) { e.Signals[0].OncePerIncident, e.Signals[1].OncePerIncident = true, true }},
		"a newer incident": {spoil: func(e evidence) {
			e.Signals[0].OncePerIncident, e.Signals[1].OncePerIncident, e.Signals[1].Deduplication.LastOccurredAt = true, true, reclaimedAt
		}},
		"left Waiting": {want: check.Unfinished, spoil: func(e evidence) {
			e.Signals = append(e.Signals, store.Signal{ID: "c", Phase: store.Waiting, Predecessor: "b"})
		}},
		"a successor in mid-spin": {spoil: func(e evidence) { e.Receipts[1].Sent, e.Receipts[1].Answered, e.Signals[1].Predecessor = 34, 35, "a" }},

		"one signal at once":       {want: check.SignalOverlap, spoil: func(e evidence) { e.Spins[0].End = 31 }},
		"killed, and proved dead":  {spoil: killed},
		"killed, and lives on":     {want: check.SignalOverlap, spoil: func(e evidence) { killed(e); e.Spins[1].SignalFree = false }},
		"one target at once":       {want: check.TargetOverlap, spoil: func(e evidence) { e.Signals[1].Fingerprint, e.Spins[2].Start = "", 39 }},
		"same target, other queue": {spoil: func(e evidence) { e.Signals[1].Queue, e.Spins[2].Start = "other", 39 }},
		"a survivor on the target": {want: check.TargetOverlap, spoil: func(e evidence) {
			killed(e)
			e.Spins[1].TargetFree, e.Spins[2].TargetFree = false, false
		}},

		"frozen and fenced":     {fenced: 2, spoil: func(e evidence) { e.Spins[0].End = 55; freeze(e, "w1", 56) }},
		"a bystander frozen":    {want: check.SignalOverlap, spoil: func(e evidence) { e.Spins[0].End = 35; freeze(e, "w3", 36) }},
		"ran on after the thaw": {want: check.SignalOverlap, spoil: func(e evidence) { e.Spins[0].End = 35; freeze(e, "w1", 32) }},
		"frozen, higher fence":  {want: check.FrozenPrevailed, spoil: func(e evidence) { e.Spins[0].End = 35; freeze(e, "w2", 36) }},
		"frozen, its write taken": {want: check.FrozenPrevailed, spoil: func(e evidence) {
			e.Spins[0].End, e.Signals[0].History[0].Outcome, e.ReclaimCounts = 35, store.OutcomeFailed, nil
			freeze(e, "w1", 36)
		}},

		"a twin in mid-spin":  {want: check.Twins, spoil: func(e evidence) { e.Receipts[1].Sent, e.Receipts[1].Answered = 34, 35 }},
		"a slow submission":   {spoil: func(e evidence) { e.Receipts[1].Sent = 34 }},
		"a twin of a review":  {want: check.Twins, spoil: func(e evidence) { e.Signals[0].RequiresManualReview = true }},
		"a reclaim invented":  {want: check.Miscounted, spoil: func(e evidence) { e.ReclaimCounts["metric"] = 2 }},
		"a reclaim uncounted": {want: check.Miscounted, spoil: func(e evidence) { e.ReclaimCounts["metric"] = 0 }},
		"uncounted in a crash": {spoil: func(e evidence) {
			e.ReclaimCounts["metric"], e.Blind = 0, []check.Period{{From: reclaimedAt, To: reclaimedAt}}
		}},
		"uncounted before a crash": {want: check.Miscounted, spoil: func(e evidence) {
			e.ReclaimCounts["metric"], e.Blind = 0, []check.Period{{From: reclaimedAt.Add(1), To: reclaimedAt.Add(2)}}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			e := sound()
			test.spoil(&e)
			verdict := check.Check(e)
			var broken, want []check.Rule
			for _, violation := range verdict.Violations {
				broken = append(broken, violation.Rule)
			}
			if test.want != "" {
				want = append(want, test.want)
			}
			assert.Equal(t, want, slices.Compact(broken), "%v", verdict.Violations)
			assert.Equal(t, test.fenced, verdict.Fenced)
		})
	}
}
