package wire

import (
	"fmt"
	"strings"

	"github.com/signal-spindle/spindle/store"
)

// OutdatedWorkers names the first few workers of an earlier release, or is empty if there are none.
func OutdatedWorkers(stats store.Stats) string {
	const most = 3
	var ids []string
	for _, w := range stats.Workers {
		if w.Outdated {
			ids = append(ids, w.ID)
		}
	}
	if len(ids) > most {
		ids = append(ids[:most], fmt.Sprintf("and %d more", len(ids)-most))
	}
	return strings.Join(ids, ", ")
}
