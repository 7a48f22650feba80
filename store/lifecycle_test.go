package store

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func listedTransitions() (all []transition) {
	for _, row := range lifecycle {
		for _, from := range row.from {
			for _, to := range row.to {
				all = append(all, transition{row.by, from, to})
			}
		}
	}
	return all
}

// An edge of the diagram reads "Pending --> Cancelled: cancel, other event (a remark)".
var diagramEdge = regexp.MustCompile(`(?m)^ +(\[\*\]|\w+) --> (\[\*\]|\w+): ([^(\n]+)`)

func TestTheManualDrawsExactlyTheLifecycle(t *testing.T) {
	manual, err := os.ReadFile("../docs/guarantees.md")
	require.NoError(t, err)
	var drawn []transition
	for _, edge := range diagramEdge.FindAllStringSubmatch(string(manual), -1) {
		for by := range strings.SplitSeq(edge[3], ",") {
			drawn = append(drawn, transition{event(strings.TrimSpace(by)), Phase(strings.Trim(edge[1], "[*]")), Phase(strings.Trim(edge[2], "[*]"))})
		}
	}
	assert.ElementsMatch(t, listedTransitions(), drawn)
}

func TestEndingsMakeExactlyTheListedTransitions(t *testing.T) {
	made := map[transition]bool{}
	for facts := range 1 << 7 {
		bit := func(n int) bool { return facts>>n&1 == 1 }
		signal := &Signal{Acknowledged: bit(0), AtMostOnce: bit(1), CancelRequested: bit(2), Attempt: 1, MaxAttempts: 1}
		if bit(3) {
			signal.MaxAttempts = 2
		}
		if bit(6) {
			signal.StepsBegun = []string{"pay"}
		}
		for _, e := range []ending{
			{outcome: OutcomeFailed, Failure: Failure{Permanent: bit(4), Unknown: bit(5)}},
			releasing("", false), releasing("", true), snoozing(0),
			{outcome: OutcomeReclaimed, Failure: Failure{Unknown: true}},
		} {
			f := e.fateOf(signal)
			made[e.transitionTo(f.phase)] = true
			if e.isStrike(f) && !f.review {
				made[e.transitionTo(Blocked)] = true
			}
		}
	}
	listed := slices.DeleteFunc(listedTransitions(), func(t transition) bool {
		return !slices.Contains(slices.Collect(maps.Values(endingEvents)), t.by)
	})
	assert.ElementsMatch(t, listed, slices.Collect(maps.Keys(made)))
}

func TestEveryActionHasOneOutcomeInEachPhase(t *testing.T) {
	seen := map[string]bool{}
	for _, tr := range listedTransitions() {
		if _, isAction := operations[Action(tr.by)]; isAction && (tr.to != Waiting || tr.by == event(ActionRunNow)) { // phaseAfter puts that in place of Pending
			key := fmt.Sprint(tr.by, " from ", tr.from)
			assert.False(t, seen[key] && tr.by != eventReclaim, key) // fateOf decides a reclaim, whoever makes it
			seen[key], seen[string(tr.by)] = true, true
		}
	}
	for action := range operations {
		assert.True(t, seen[string(action)], "%s has no transition", action)
	}
	_, err := allow(eventClaim, Completed, Processing)
	assert.ErrorContains(t, err, "from Completed to Processing")
}
