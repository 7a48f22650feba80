package wire

import (
	"strings"

	"github.com/signal-spindle/spindle/store"
)

// ParseSighting reads what an operator says that they saw of a signal. A nil fence and an empty phase say nothing.
func ParseSighting(id string, fence *int, phase string) (seen store.Sighting, err error) {
	seen.ID = id
	if fence != nil {
		if *fence < 0 {
			return seen, invalid("fence", "must be 0 or more, not %d", *fence)
		}
		seen.Fence = new(int64(*fence))
	}
	if phase != "" {
		seen.Phase, err = store.ParsePhase(strings.TrimSpace(phase))
	}
	return seen, err
}
