package render

import (
	"fmt"
	"strings"

	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/store"
)

// nearest has a line for each group of the signals that are one step away, with a few of their ids.
func nearest(lineage store.Lineage) string {
	if len(lineage.Generations) == 0 {
		return ""
	}
	const mostIDs = 2
	generation := lineage.Generations[0]
	var b strings.Builder
	for _, g := range generation.Groups {
		what := fmt.Sprint(g.Count, " ", g.Phase)
		if g.RequiresManualReview {
			what += " and in review"
		}
		if g.Kinds > 1 {
			what += fmt.Sprintf(", of %d kinds", g.Kinds)
		} else if g.Kind != "" {
			what += ", " + g.Kind
		}
		ids := g.IDs[:min(len(g.IDs), mostIDs)]
		what += ": " + strings.Join(ids, " ")
		if g.Count > len(ids) {
			what += fmt.Sprintf(" and %d more", g.Count-len(ids))
		}
		b.WriteString(text.Escape(what) + "\n")
	}
	if generation.Gone > 0 {
		fmt.Fprintf(&b, "%d no longer stored\n", generation.Gone)
	}
	if generation.Cut {
		b.WriteString("and more, which were not read\n")
	}
	return b.String()
}
