package render

import (
	"fmt"
	"io"

	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// Report says what an action did, or would do. The verb is a past participle.
func Report(report store.Report, verb string, dryRun bool) string {
	changed := text.Count(report.Changed, "signal")
	lines := fmt.Sprintf("%s %s, %d skipped.\n", changed, verb, report.Skipped)
	if dryRun {
		lines = fmt.Sprintf("Dry run: %s would be %s, %d skipped.\n", changed, verb, report.Skipped)
	}
	if report.Changed > 0 {
		lines += "  " + wire.Breakdown(report) + "\n"
	}
	for _, skip := range report.Reasons {
		lines += fmt.Sprintf("  %d skipped: %s\n", skip.Count, text.Escape(skip.Reason))
	}
	return lines
}

// ReportJSON writes a report's counts.
func ReportJSON(w io.Writer, report store.Report) error {
	return JSON(w, struct {
		store.Summary
		AtMostOnce int                 `json:"atMostOnce"`
		Phases     map[store.Phase]int `json:"phases"`
	}{report.Summary, report.AtMostOnce, report.Phases})
}
