package console

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

var (
	formParams   = []wire.Param{{Name: "confirmed"}, {Name: "back"}, {Name: "reason"}}
	signalParams = wire.FilterParams(slices.Concat([]wire.Param{{Name: "rerun"}, {Name: "seen"}}, stepParams, formParams)...)
	queueParams  = append([]wire.Param{{Name: "queue", Kind: wire.KindList}}, formParams...)
)

// maxSelected is about as many signals as can be run again within actionTimeout.
const maxSelected = store.MaxCounted

var errTooMany = &failure{status: http.StatusBadRequest, Title: "Too many signals", Detail: "The filter selects more than " + number(maxSelected) +
	" signals, and nothing was changed. Narrow it, by phase for example, or use the command line, which has no limit."}

func (v *visit) confirmed() bool { return v.r.PostForm.Get("confirmed") == "yes" }

func reasonOf(values wire.Values) string { return strings.TrimSpace(values["reason"]) }

// A signalForm is what a form or a question's address says to do to signals.
type signalForm struct {
	store.Decision
	// asked is the filter as it was given. The decision has none if the form says what was seen.
	asked store.Filter
	steps stepChoice
}

func (do verb) readSignalForm(v *visit) (signalForm, error) {
	values, err := v.params(signalParams)
	if err != nil {
		return signalForm{}, err
	}
	return do.signalFormOf(v, values)
}

func (do verb) signalFormOf(v *visit, values wire.Values) (signalForm, error) {
	filter, filterErr := wire.ParseSelection(values, v.now())
	seen, seenErr := parseSeen(values["seen"])
	steps, stepsErr := parseStepChoice(values)
	d := store.Decision{Action: do.Name, Filter: filter, FromStart: steps.FromStart, StepsDone: steps.Done, Reason: reasonOf(values)}
	if do.Reruns {
		// Mending a reclaim takes in the reviews that it caused. Those still need consent.
		d.Limit, d.WithReviews = maxSelected, !filter.StrandedSince.IsZero()
	}
	if seen != nil {
		d.Filter, d.Seen = store.Filter{}, seen
	}
	return signalForm{d, filter, steps}, cmp.Or(filterErr, seenErr, stepsErr)
}

// onSignals acts on one signal at once. For a filter, a grave action, a choice about
// steps, a signal that needs consent, or a cancel that would reach dependents, it asks first.
func (do verb) onSignals(v *visit) (answer, error) {
	form, err := do.readSignalForm(v)
	if err != nil {
		return nil, err
	}
	outdated, atOnce := false, v.confirmed() || len(form.asked.IDs) == 1 && !do.Grave && form.steps.IsZero()
	if atOnce && !v.confirmed() && do.Name == store.ActionCancel && v.fromBrowser() {
		p, err := do.previewSignals(v, form)
		if err != nil {
			return nil, v.notBegun(err)
		}
		atOnce = p.Cascade() == ""
	}
	if atOnce {
		d := form.Decision
		if consent := v.r.PostForm.Get("rerun"); v.confirmed() && d.Seen != nil {
			d.Rerun = consent != "" // each signal is held to the fence at which it was shown
		} else if v.confirmed() { // a script's form, which names no signals
			d.Consent = consent
		}
		report, err := v.view.Act(v.ctx, d)
		outdated = errors.Is(err, store.ErrChanged)
		needsConsent := !v.confirmed() && errors.Is(report.Refusal, store.ErrNoConsent)
		if !outdated && !needsConsent {
			return do.conclude(v, d, report, err)
		}
	}
	if v.fromBrowser() && !outdated {
		return do.sendToQuestion(v), nil
	}
	p, err := do.previewSignals(v, form)
	p.Outdated = outdated
	return p.show, err
}

// onQueues acts on one queue at once, and asks first about several.
func (do verb) onQueues(v *visit) (answer, error) {
	d, err := do.readQueueForm(v)
	switch {
	case err != nil:
		return nil, err
	case len(d.Queues) <= 1 || v.confirmed():
		report, err := v.view.Act(v.ctx, d)
		return do.conclude(v, d, report, err)
	case v.fromBrowser():
		return do.sendToQuestion(v), nil
	}
	p, err := do.previewQueues(v, d)
	return p.show, err
}

func (do verb) readQueueForm(v *visit) (store.Decision, error) {
	values, err := v.params(queueParams)
	return store.Decision{Action: do.Name, Queues: slices.Compact(slices.Sorted(slices.Values(values.List("queue")))), Reason: reasonOf(values)}, err
}

// conclude ends an action, which err may have cut short, by returning to the page it began on.
func (do verb) conclude(v *visit, d store.Decision, done store.Report, err error) (answer, error) {
	locked := errors.Is(err, store.ErrSignalLocked) // it has reached every signal, and counts those as skipped
	if err != nil && failureOf(err) != errStorage { // it was refused before it began
		return nil, err
	}
	v.acted(d, done, err)
	headline := fmt.Sprintf("%s: %s changed, %d skipped.", do.Label, text.Count(done.Changed, do.Noun), done.Skipped)
	if err != nil && !locked {
		v.report(err)
		return nil, v.cutShort(headline, d, done)
	}

	rec := receipt{Headline: headline, Reasons: done.Reasons, Warn: done.Changed == 0 || locked, Audit: link("/audit", "action", string(do.Name))}
	if done.Changed > 0 {
		rec.Note = strings.TrimSpace(do.noteOn(done) + " " + wire.Cascade(do.Name, done))
	}
	rec.name(d, done)
	back := v.back()
	if page, _, _ := strings.Cut(back, "?"); do.Name == store.ActionDelete && done.Changed > 0 && strings.HasPrefix(page, "/signals/") {
		back = "/signals"
	}
	return v.goBack(back, rec), nil
}

// noteOn leaves out what cancel says of spinning signals, if none was.
func (do verb) noteOn(done store.Report) string {
	if do.Name == store.ActionCancel && done.Phases[store.Processing] == 0 {
		return ""
	}
	return do.Note
}

// acted follows every action that reached the store.
func (v *visit) acted(d store.Decision, done store.Report, err error) {
	v.shared.drop()
	entry := v.cfg.Logger.Info().Str("action", v.r.URL.Path).Str("actor", v.who.Name)
	if d.Schedule.Name != "" {
		entry.Str("schedule", d.Schedule.Name)
	}
	entry.Int("changed", done.Changed).Int("skipped", done.Skipped).Int("unconfirmed", done.Unconfirmed).
		Str("from", v.r.RemoteAddr).Err(err).Msg("an operator acted in the console")
}

// cutShort says how far an action got. If the form names what was seen, it can be sent again
// for the rest: a signal whose unanswered write did take effect is no longer as it was seen.
func (v *visit) cutShort(headline string, d store.Decision, done store.Report) error {
	doubt := "Nothing else was changed."
	if done.Unconfirmed > 0 {
		doubt = fmt.Sprintf("%d more may or may not have changed.", done.Unconfirmed)
	}
	f := unavailable("The action was cut short", headline+" Then the database stopped answering, or time ran out. "+doubt)
	changed := seq.GroupBy(done.Counted, func(s store.Sighting) string { return s.ID })
	rest := slices.DeleteFunc(slices.Clone(d.Seen), func(s store.Sighting) bool { return changed[s.ID] != nil })
	switch {
	case len(rest) > 0:
		f.Detail += " Finishing takes only the rest of those that you saw, and skips any that has changed since, so nothing is done twice."
		f.Again = v.repost("Finish the other " + text.Count(len(rest), "signal"))
		f.Again.Fields.Set("seen", formatSeen(rest))
	case d.Queues != nil:
		f.Again = v.repost("Finish")
		f.Again.Fields["queue"] = slices.DeleteFunc(slices.Clone(d.Queues), func(queue string) bool { return slices.Contains(done.Queues, queue) })
	case d.Seen == nil:
		f.Detail += " Repeat the action for the rest."
	}
	return f
}
