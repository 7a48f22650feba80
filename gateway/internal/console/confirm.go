package console

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"strings"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

var errSearchTooLong = &failure{status: http.StatusBadRequest, Title: "The search needs too long", Detail: "Nothing was changed. A search for text " +
	"reads every signal that the rest of the filter leaves. Narrow that, by queue, phase or time, or use the command line, which has no limit."}

// A preview is the dry run of an action, and the form that confirms it.
type preview struct {
	Verb  verb
	Terms []term
	Steps stepChoice
	store.Report
	// Action is where the form posts, and Back the page on which it all began.
	Action, Back string
	// QueueList has those that the form names, if they are not in Action.
	QueueList string
	Reason    string
	// Outdated says that the signals which need consent are no longer those that were confirmed.
	Outdated bool
}

// Seen is what the form sends back, so that it changes only the signals that were counted.
func (p preview) Seen() string { return formatSeen(p.Counted) }

// Confirms is how many the form changes. It is less than Changed if that is too many to list.
func (p preview) Confirms() int { return cmp.Or(len(p.Counted), p.Changed) }

// Breakdown is empty unless signals would change.
func (p preview) Breakdown() string {
	if len(p.Counted) == 0 {
		return ""
	}
	return wire.Breakdown(p.Report)
}

// Cascade is empty unless dependents would change too.
func (p preview) Cascade() string { return wire.Cascade(p.Verb.Name, p.Report) }

// Revives counts the cancelled signals that would come back.
func (p preview) Revives() int {
	if !p.Verb.Reruns {
		return 0
	}
	return p.Phases[store.Cancelled]
}

func (p preview) show(v *visit) {
	f := frame{template: "confirm", Title: p.Verb.Label + "?", Settling: true}
	if p.Outdated {
		f.status = http.StatusConflict
	}
	show(v, f, p)
}

// sendToQuestion gives a form's question an address of its own, to which Back and Reload can return.
func (do verb) sendToQuestion(v *visit) answer {
	query := maps.Clone(v.r.Form)
	query.Set("back", v.back())
	return func(v *visit) { v.redirect(do.Question() + "?" + query.Encode()) }
}

func (do verb) askAboutSignals(v *visit) error {
	values, err := v.params(signalParams)
	if err != nil {
		return err
	}
	typed, err := v.params(wire.FilterParams())
	fromFilter := err == nil // the buttons of a list send its filter's form, and nothing else
	if fromFilter {
		values = v.withoutStraySpaces(typed)
	}
	form, err := do.signalFormOf(v, values)
	if err != nil {
		return err
	}
	p, err := do.previewSignals(v, form)
	if err != nil {
		return err
	}
	if fromFilter {
		p.Back = listWith(values, p.Back)
	}
	p.show(v)
	return nil
}

// listWith returns back, unless that is a list with another filter: one that was typed over, and not applied.
func listWith(filter wire.Values, back string) string {
	page, query, _ := strings.Cut(back, "?")
	applied, _ := wire.ParseQuery(query, wire.FilterParams()) // which leaves out where its page begins
	if page != "/signals" || maps.Equal(applied, filter) {
		return back
	}
	return filter.At(page)
}

func (do verb) previewSignals(v *visit, form signalForm) (preview, error) {
	d := form.Decision
	d.DryRun, d.Rerun = true, true
	report, err := v.view.Act(v.ctx, d)
	switch timedOut := errors.Is(err, context.DeadlineExceeded); {
	case timedOut && report.Changed+report.Skipped > maxSelected:
		err = errTooMany
	case timedOut && d.Filter.Scans() && v.ctx.Err() != nil:
		err = errSearchTooLong
	}
	// Formatting turns "1h" into a time, so that the action means what its dry run meant.
	selected := wire.FormatFilter(form.asked)
	return preview{Verb: do, Terms: termsOf(selected), Steps: form.steps, Report: report, Action: selected.At(do.Path()), Back: v.back(), Reason: d.Reason}, err
}

// askAboutQueues asks about every queue, unless its address names some. The names of all might not fit in an address.
func (do verb) askAboutQueues(v *visit) error {
	d, err := do.readQueueForm(v)
	if err == nil && d.Queues == nil {
		var stats store.Stats
		stats, err = v.readStats()
		d.Queues = seq.Map(stats.Queues, func(q store.QueueStats) string { return q.Name })
	}
	if err != nil {
		return err
	}
	p, err := do.previewQueues(v, d)
	if err == nil {
		p.Action, p.QueueList = do.Path(), strings.Join(p.Queues, ",")
		p.show(v)
	}
	return err
}

// previewQueues makes a form that names only the queues which would change.
func (do verb) previewQueues(v *visit, d store.Decision) (preview, error) {
	d.DryRun = true
	report, err := v.view.Act(v.ctx, d)
	return preview{
		Verb: do, Terms: []term{{"queue", strings.Join(report.Queues, ", ")}}, Report: report,
		Action: link(do.Path(), "queue", strings.Join(report.Queues, ",")), Back: v.back(), Reason: d.Reason,
	}, err
}
