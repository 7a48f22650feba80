package render

import (
	"fmt"
	"io"
	"slices"

	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// Report says what a decision did, or would do. The verb is a past participle.
func Report(d store.Decision, report store.Report, verb string) string {
	lines := headline(d, report.Summary, verb) + ".\n"
	if report.Changed > 0 {
		lines += "  " + wire.Breakdown(report) + "\n" + stepNotes(d, report)
	}
	if cascade := wire.Cascade(d.Action, report); cascade != "" {
		lines += "  " + cascade + "\n"
	}
	for _, skip := range report.Reasons {
		lines += fmt.Sprintf("  %d skipped: %s\n", skip.Count, text.Escape(skip.Reason))
	}
	if report.Unconfirmed > 0 {
		lines += fmt.Sprintf("  %d more may or may not be %s: the database did not answer\n", report.Unconfirmed, verb)
	}
	return lines
}

func headline(d store.Decision, done store.Summary, verb string) string {
	changed := text.Count(done.Changed, "signal")
	if d.DryRun {
		return fmt.Sprintf("Dry run: %s would be %s, %d skipped", changed, verb, done.Skipped)
	}
	return fmt.Sprintf("%s %s, %d skipped", changed, verb, done.Skipped)
}

// stepNotes says what a retry means for the steps of the signals that it changes.
func stepNotes(d store.Decision, report store.Report) (lines string) {
	note := func(format string, args ...any) { lines += "  " + text.Escape(fmt.Sprintf(format, args...)) + "\n" }
	if d.FromStart {
		note("from the start: every step runs again, once steps too")
	}
	if len(d.StepsDone) > 0 {
		note("recorded as done: %s", wire.NameSteps(d.StepsDone))
	}
	for _, s := range report.Reruns.First {
		changed := slices.ContainsFunc(report.Counted, func(counted store.Sighting) bool { return counted.ID == s.ID })
		if again := wire.StepsRerun(s, d.StepsDone); changed && len(again) > 0 {
			note("in doubt, and to run again: %s of %s", wire.NameSteps(again), s.ID)
		}
	}
	if reruns := report.Reruns; reruns.Count > max(len(reruns.First), report.AtMostOnce) {
		note("the selection has %s", wire.Reruns(report))
	}
	return lines
}

// ReportJSON writes a report's counts, and whether its action stopped before the end.
func ReportJSON(w io.Writer, report store.Report, stopped bool) error {
	return JSON(w, struct {
		store.Summary
		AtMostOnce  int                 `json:"atMostOnce"`
		Phases      map[store.Phase]int `json:"phases"`
		Reruns      int                 `json:"reruns"`
		Unconfirmed int                 `json:"unconfirmed,omitempty"`
		Stopped     bool                `json:"stopped,omitempty"`
	}{report.Summary, report.AtMostOnce, report.Phases, report.Reruns.Count, report.Unconfirmed, stopped})
}
