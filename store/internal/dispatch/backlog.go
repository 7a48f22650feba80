package dispatch

import (
	"slices"
	"time"
)

// The server keeps deleted index entries for minutes, and a read from the top of a queue steps over
// them all. So picks in a backlog read from where it begins, and read ahead for the picks that follow.

const (
	// longBacklog is how many signals are picked without a break before that is worth it.
	longBacklog = 1000
	// backlogLasts is how often a pick reads from the top all the same. It is thus the
	// longest that a signal which another process put back is passed over.
	backlogLasts = 500 * time.Millisecond
	// mostAhead bounds what is read ahead.
	mostAhead = 1024
)

// A backlog is the signals of one priority that the last pick from the top left behind.
// Only a pick may use it. It holds candidates and never claims, so losing it costs nothing.
type backlog struct {
	// front is where it begins.
	front Place
	// until is when it must be found afresh.
	until time.Time
	// ahead has those that were read and are not yet picked.
	ahead []Candidate
	// picked counts the signals picked since it was found, and inARow those since the queue last ran short.
	picked, inARow int
}

func (b *backlog) isKnown() bool { return time.Now().Before(b.until) }

func (b *backlog) forget() { *b = backlog{inARow: b.inARow} }

// hasJustLapsed reports whether the backlog was known until a moment ago, as it is while picks come thick and fast.
func (b *backlog) hasJustLapsed() bool { return !b.isKnown() && time.Since(b.until) < backlogLasts }

func (b *backlog) beginAt(front Place, ahead []Candidate) {
	*b = backlog{front: front, until: time.Now().Add(backlogLasts), ahead: ahead, inARow: b.inARow}
}

// remove takes picked out of what was read ahead.
func (b *backlog) remove(picked []Candidate) {
	b.picked, b.inARow = b.picked+len(picked), b.inARow+len(picked)
	isPicked := make(map[string]bool, len(picked))
	for _, c := range picked {
		isPicked[c.ID] = true
	}
	b.ahead = slices.DeleteFunc(b.ahead, func(c Candidate) bool { return isPicked[c.ID] })
}
