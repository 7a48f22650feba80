package render

import (
	"fmt"
	"time"

	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/store"
)

// An Extent is how much a listing has covered.
type Extent struct {
	// Continued says that it began at a bookmark.
	Continued bool
	// Listed counts its rows.
	Listed int
	// Next is the bookmark to go on from, and empty if nothing is left.
	Next string
	// Scan adds up the pages of a search for text.
	Scan *store.Scan
}

// Add extends e over one more page.
func (e *Extent) Add(page store.Page) {
	e.Listed, e.Next = e.Listed+len(page.Signals), page.Next
	if page.Scan == nil {
		return
	}
	scan := *page.Scan
	if e.Scan != nil {
		scan.Examined += e.Scan.Examined
	}
	e.Scan = &scan
}

// None is the note on a listing that reached the end, and found nothing.
func (e Extent) None(things string) string {
	if e.Continued {
		things = "more " + things
	}
	return "No " + things + " match.\n"
}

// Cut is the note on a listing that its limit has ended. It is empty if the count shows that nothing is left.
func (e Extent) Cut(matching store.Count) string {
	which, of := "newest", fmt.Sprintf(" of %d that match", matching.Signals)
	if e.Continued {
		which = "next"
	}
	switch nothingMore := matching.Signals <= int64(e.Listed); {
	case nothingMore && !matching.AtLeast:
		return ""
	case nothingMore:
		of = ""
	case matching.AtLeast:
		of = fmt.Sprintf(" of at least %d that match", matching.Signals)
	}
	return fmt.Sprintf("These are the %s %d%s. Raise --limit for more, or give 0 for all, or go on with --after %s\n", which, e.Listed, of, e.Next)
}

// Unfinished is the note on a scan that stopped before the oldest signal.
func (e Extent) Unfinished() string {
	back := ""
	if !e.Scan.Reached.IsZero() {
		back = ", back to " + e.Scan.Reached.UTC().Format(time.RFC3339) + ","
	}
	return fmt.Sprintf("The search is not finished: it read %s%s and found %d. Older ones may match.\n"+
		"Narrow it by other filters, or give --scan-for 0, or go on with --after %s\n", text.Count(e.Scan.Examined, "signal"), back, e.Listed, e.Next)
}
