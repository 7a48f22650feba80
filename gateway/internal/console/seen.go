package console

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store"
)

// formatSeen writes what a page shows of some signals, for its form to send back. Each
// is "fence.phase.id", in characters that a form need not escape.
func formatSeen(seen []store.Sighting) string {
	return strings.Join(seq.Map(seen, func(s store.Sighting) string {
		return fmt.Sprintf("%d.%s.%s", *s.Fence, s.Phase, url.QueryEscape(s.ID))
	}), " ")
}

// actionOn returns where a form posts to act on s as it is now, with more names and values in turn.
func actionOn(path string, s store.Signal, pairs ...string) string {
	return link(path, append(pairs, "id", s.ID, "seen", formatSeen([]store.Sighting{s.Sighting()}))...)
}

// parseSeen is the inverse of formatSeen. It returns nil for empty text.
func parseSeen(text string) (seen []store.Sighting, err error) {
	for entry := range strings.FieldsSeq(text) {
		fenceText, rest, _ := strings.Cut(entry, ".")
		phase, escapedID, _ := strings.Cut(rest, ".")
		fence, fenceErr := strconv.ParseInt(fenceText, 10, 64)
		id, idErr := url.QueryUnescape(escapedID)
		if fenceErr != nil || idErr != nil || id == "" {
			return nil, invalid("seen", "must be as the page gave it, not %.40q", entry)
		}
		seen = append(seen, store.Sighting{ID: id, Fence: &fence, Phase: store.Phase(phase)})
	}
	return seen, nil
}
