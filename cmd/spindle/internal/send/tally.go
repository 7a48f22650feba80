package send

import (
	"fmt"
	"strings"

	"github.com/signal-spindle/spindle/internal/text"
)

// A Tally sums results up. Its size does not grow with the input.
type Tally struct {
	Created, Duplicates, Refused int
	// Unknown has the records of unknown outcome, which are all of one batch.
	Unknown []Position
	// Unread, if set, is where the part that was not submitted begins.
	Unread *Position

	last Result
}

// Add counts one result.
func (t *Tally) Add(r Result) {
	switch r.Status {
	case Created:
		t.Created++
	case Duplicate:
		t.Duplicates++
	case Refused:
		t.Refused++
	case Unknown:
		t.Unknown = append(t.Unknown, r.Position)
	case Unread:
		t.Unread = &r.Position
	}
	t.last = r
}

// Stored counts the records that are known to be in the database.
func (t *Tally) Stored() int { return t.Created + t.Duplicates }

// repeatGuard is what keeps a later run of send from storing a record twice.
const repeatGuard = "an idempotency key or a fingerprint"

// String says what was and was not submitted.
func (t *Tally) String() string {
	records := t.Stored() + t.Refused + len(t.Unknown)
	switch {
	case records == 0 && t.Unread == nil:
		return "The input has no records: nothing was submitted."
	case records == 1 && t.last.ID != "":
		return fmt.Sprintf("%s %s", t.last.Status, t.last.ID)
	case records == 1 && t.last.Status == Unknown:
		return "The signal may or may not be stored. Sending it again is safe if it has " + repeatGuard + "."
	case records == 1 && t.last.Position == (Position{}):
		return "Refused, and not stored."
	case records == 0 && t.Unread.Record == 1 && t.Unread.Line == 0:
		return "Nothing was submitted."
	}
	lines := []string{fmt.Sprintf("Stored %d of %s read: %s, %s.",
		t.Stored(), text.Count(records, "record"), text.Count(t.Created, "new signal"), text.Count(t.Duplicates, "duplicate"))}
	if t.Refused > 0 {
		lines = append(lines, fmt.Sprintf("Refused, and not stored: %s.", text.Count(t.Refused, "record")))
	}
	if len(t.Unknown) > 0 {
		lines = append(lines, fmt.Sprintf("May or may not be stored: %s. Sending a record again is safe if it has %s.", ranges(t.Unknown), repeatGuard))
	}
	if t.Unread != nil {
		lines = append(lines, fmt.Sprintf("Not submitted: anything from %v on.", *t.Unread))
	}
	return strings.Join(lines, "\n")
}

func (p Position) String() string { return between(p, p) }

// between names a run of records by their lines, and by number too if that differs.
func between(first, last Position) string {
	records, lines := interval("record", first.Record, last.Record), interval("line", first.Line, last.Line)
	switch {
	case first.Line == 0:
		return records
	case first.Line == first.Record && last.Line == last.Record:
		return lines
	}
	return fmt.Sprintf("%s (%s)", lines, records)
}

func interval(noun string, first, last int) string {
	if first == last {
		return fmt.Sprintf("%s %d", noun, first)
	}
	return fmt.Sprintf("%ss %d-%d", noun, first, last)
}

func ranges(positions []Position) string {
	var runs []string
	for len(positions) > 0 {
		n := 1
		for n < len(positions) && positions[n].Record == positions[0].Record+n {
			n++
		}
		runs, positions = append(runs, between(positions[0], positions[n-1])), positions[n:]
	}
	return strings.Join(runs, ", ")
}

// Refusal says which part of the input was refused, and why.
func (r Result) Refusal() string {
	where := r.String()
	if r.Position == (Position{}) { // it came from the flags
		where = "the signal"
	}
	if r.EndLine > r.Line {
		where = interval("line", r.Line, r.EndLine)
	}
	return where + ": " + text.Escape(r.Error)
}
