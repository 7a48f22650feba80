package render

import (
	"fmt"
	"io"
	"time"

	"github.com/signal-spindle/spindle/store"
)

// A Progress shows how far a long action has got. It says nothing of one that ends within a second.
// A line that cannot be written is no reason to stop, so it drops errors.
type Progress struct {
	w        io.Writer
	terminal bool
	decision store.Decision
	verb     string
	next     time.Time
	shown    bool
}

// NewProgress returns a Progress for d, whose verb is a past participle. On a terminal
// it redraws one line. Elsewhere it writes a line every 5 seconds.
func NewProgress(w io.Writer, terminal bool, d store.Decision, verb string) *Progress {
	return &Progress{w: w, terminal: terminal, decision: d, verb: verb, next: time.Now().Add(time.Second)}
}

const clearLine = "\r\x1b[K"

// Show is for [store.Decision.OnProgress].
func (p *Progress) Show(done store.Summary) {
	if time.Now().Before(p.next) {
		return
	}
	line := headline(p.decision, done, p.verb) + " so far"
	if p.terminal {
		fmt.Fprint(p.w, clearLine, line)
		p.shown = true
		return
	}
	fmt.Fprintln(p.w, line)
	p.next = time.Now().Add(5 * time.Second)
}

// End clears the terminal's line.
func (p *Progress) End() {
	if p.shown {
		fmt.Fprint(p.w, clearLine)
	}
}
