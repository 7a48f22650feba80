package dispatch

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestClaimersRestOnlyWhileTheFrontStandsStill(t *testing.T) {
	for name, tc := range map[string]struct {
		front func(round int) int
		won   int
		rests bool
	}{
		"one signal":                 {front: func(int) int { return 0 }, rests: true},
		"tied signals take turns":    {front: func(round int) int { return round % 3 }, rests: true},
		"rivals take each first one": {front: func(round int) int { return round }},
		"claims are won behind it":   {front: func(int) int { return 0 }, won: 1},
	} {
		t.Run(name, func(t *testing.T) {
			var q queueState
			for round := range 100 {
				q.unreserve(&Selection{first: strconv.Itoa(tc.front(round)), Candidates: make([]Candidate, 1)}, tc.won)
			}
			assert.Equal(t, tc.rests, q.rest(time.Second) > 0)
		})
	}
}
