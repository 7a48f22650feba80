package wire

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store"
)

// subjectLabels are the labels that say what a signal is about, the most telling first.
var subjectLabels = []string{"object", "instance", "pod", "node", "host", "service", "namespace", "job"}

var hash = regexp.MustCompile(`^[0-9a-f]{32,}$`)

// Title says in a list what a signal is: "DiskFull on db-1", "charge (order-7)" or just
// its kind. A signal with no kind has its fingerprint, which may be empty.
func Title(s store.Signal) string {
	if s.Kind == "" {
		return s.Fingerprint
	}
	subject := s.Target
	for _, name := range subjectLabels {
		subject = cmp.Or(subject, s.Labels[name])
	}
	if subject != "" {
		return s.Kind + " on " + subject
	}
	for _, name := range []string{s.Fingerprint, s.IdempotencyKey} {
		if name != "" && !hash.MatchString(name) {
			return s.Kind + " (" + name + ")"
		}
	}
	return s.Kind
}

// Caption is [Title] for where no column says "fingerprint": in place of one that is a hash, it gives the target, which may be empty.
func Caption(s store.Signal) string {
	if s.Kind == "" && hash.MatchString(s.Fingerprint) {
		return s.Target
	}
	return Title(s)
}

// Progress gives p as "40 of 200 (20%): copying", or as much of that as is known.
func Progress(p store.Progress) string {
	var parts []string
	switch {
	case p.Total > 0:
		// Rounding down keeps 100% for the end.
		parts = append(parts, fmt.Sprintf("%d of %d (%d%%)", p.Done, p.Total, int(100*float64(min(p.Done, p.Total))/float64(p.Total))))
	case p.Done > 0:
		parts = append(parts, fmt.Sprint(p.Done, " done"))
	}
	if p.Note != "" {
		parts = append(parts, p.Note)
	}
	return strings.Join(parts, ": ")
}

// Snoozed reports whether s is waiting out a snooze, and not a delay or a backoff.
// A snooze is the one way back to Pending that leaves no entry in the history.
func Snoozed(s store.Signal, now time.Time) bool {
	recorded := slices.ContainsFunc(s.History, func(a store.Attempt) bool { return a.Fence == s.Fence })
	return s.Phase == store.Pending && s.Snoozes > 0 && !recorded && s.RunAt.After(now)
}

// StepsInDoubt returns the once steps of s that may or may not have happened.
func StepsInDoubt(s store.Signal) []string {
	if s.Phase == store.Processing {
		return nil // they are under way
	}
	return s.StepsBegun
}

// Doubt names the steps in doubt, as `step "pay" is in doubt`. It is empty if there are none.
func Doubt(s store.Signal) string {
	switch steps := StepsInDoubt(s); len(steps) {
	case 0:
		return ""
	case 1:
		return NameSteps(steps) + " is in doubt"
	default:
		return NameSteps(steps) + " are in doubt"
	}
}

// NameSteps names a few steps, and counts the rest: `steps "a", "b", "c" and 2 more`.
func NameSteps(steps []string) string {
	const most = 3
	names := strings.Join(seq.Map(steps[:min(len(steps), most)], func(name string) string { return `"` + name + `"` }), ", ")
	switch {
	case len(steps) == 1:
		return "step " + names
	case len(steps) > most:
		return fmt.Sprintf("steps %s and %d more", names, len(steps)-most)
	}
	return "steps " + names
}

// A StepState says how far a step got.
type StepState string

// The states.
const (
	StepFinished StepState = "finished"
	// StepSettled is that of a step in doubt which an operator found to have happened.
	StepSettled StepState = "settled by an operator"
	StepBegun   StepState = "begun"
	StepInDoubt StepState = "in doubt"
)

// A Step is a row in the list of a signal's steps.
type Step struct {
	store.Step
	// Number counts from 1.
	Number int
	State  StepState
}

// Steps lists the steps of s that have finished, in that order, and then those that
// have only begun. If most is above zero, it leaves out all but that many of the
// finished ones, the latest.
func Steps(s store.Signal, most int) (steps []Step, omitted int) {
	if most > 0 {
		omitted = max(len(s.Steps)-most, 0)
	}
	add := func(step store.Step, state StepState) {
		steps = append(steps, Step{step, omitted + len(steps) + 1, state})
	}
	for _, step := range s.Steps[omitted:] {
		if step.Settled {
			step.Result = nil // nobody knows it
			add(step, StepSettled)
		} else {
			add(step, StepFinished)
		}
	}
	unended := StepBegun
	if len(StepsInDoubt(s)) > 0 {
		unended = StepInDoubt
	}
	for _, name := range s.StepsBegun {
		add(store.Step{Name: name, Once: true}, unended)
	}
	return steps, omitted
}
