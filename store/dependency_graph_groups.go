package store

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/signal-spindle/spindle/internal/seq"
)

// A relative is what a [DependencyGraph] needs to know of each signal in it.
type relative struct {
	id, kind string
	state    relativeState
	// troubled says that it has trouble of its own, as against what it takes from a dependency.
	troubled bool
	// spinningSince is zero unless it is Processing.
	spinningSince time.Time

	dependencies  int
	hasDependents bool
}

func idsOfRelatives(relatives []relative) []string {
	return seq.Map(relatives, func(r relative) string { return r.id })
}

// relativeFields are those that asRelative reads. All are small.
var relativeFields = []string{
	"kind", "requiresManualReview", "history.outcome", "waitingFor", "cancelReason", "startedAt", "dependencies", "hasDependents",
}

func (s *Signal) asRelative() relative {
	r := relative{
		id: s.ID, kind: s.Kind, state: relativeState{s.Phase, s.RequiresManualReview},
		dependencies: s.Dependencies.Total, hasDependents: s.HasDependents,
	}
	r.troubled = s.Damage != "" || len(s.History) > 0 || s.waitsFor(ForApproval) || s.Phase == Cancelled && !s.cancelledForDependency()
	if s.Phase == Processing {
		r.spinningSince = s.StartedAt
	}
	return r
}

type relativeState struct {
	phase    Phase
	inReview bool
}

// byUrgency has first the phase that an operator most needs to see. An unreadable one comes before them all.
var byUrgency = []Phase{Failed, Timeout, Blocked, Cancelled, Processing, Pending, Waiting, Completed}

func troubledFirst(a, b relative) int {
	return cmp.Or(
		trueFirst(a.state.inReview, b.state.inReview),
		cmp.Compare(slices.Index(byUrgency, a.state.phase), slices.Index(byUrgency, b.state.phase)),
		trueFirst(a.troubled, b.troubled),
		a.spinningSince.Compare(b.spinningSince),
		cmp.Compare(a.id, b.id),
	)
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// sumUp groups a generation, which must be in the order of troubledFirst. tiedTo leads from each of its signals to those
// of the nearer generation, and nearerGroup from those to their groups. It returns the same for this generation.
func sumUp(relatives []relative, tiedTo map[string][]string, nearerGroup map[string]int) (groups []SignalGroup, groupOf map[string]int) {
	groupOf = make(map[string]int, len(relatives))
	for i, members := range partition(relatives) {
		first, kinds, links := members[0], map[string]bool{}, map[int]bool{}
		for _, member := range members {
			groupOf[member.id], kinds[member.kind] = i, true
			for _, near := range tiedTo[member.id] {
				if link, ok := nearerGroup[near]; ok {
					links[link] = true
				}
			}
		}
		group := SignalGroup{
			Kinds: len(kinds), Phase: first.state.phase, RequiresManualReview: first.state.inReview, Count: len(members),
			IDs:   idsOfRelatives(members[:min(groupIDs, len(members))]),
			Links: slices.Sorted(maps.Keys(links)),
		}
		if group.Kinds == 1 {
			group.Kind = first.kind
		}
		groups = append(groups, group)
	}
	return groups, groupOf
}

// partition splits relatives by state, and by kind too where there is room. It keeps their order.
func partition(relatives []relative) (groups [][]relative) {
	states := splitBy(relatives, func(r relative) relativeState { return r.state })
	spare := graphGroups - len(states)
	for _, alike := range states {
		if kinds := splitBy(alike, func(r relative) string { return r.kind }); len(kinds)-1 <= spare {
			groups, spare = append(groups, kinds...), spare-(len(kinds)-1)
		} else {
			groups = append(groups, alike)
		}
	}
	return groups
}

// splitBy groups relatives by key, in the order in which each key first appears.
func splitBy[K comparable](relatives []relative, key func(relative) K) (groups [][]relative) {
	index := map[K]int{}
	for _, r := range relatives {
		i, seen := index[key(r)]
		if !seen {
			i, groups = len(groups), append(groups, nil)
			index[key(r)] = i
		}
		groups[i] = append(groups[i], r)
	}
	return groups
}
