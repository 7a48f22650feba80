package console

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// A verb is an action, and the noun for what it acts on.
type verb struct {
	wire.Action
	Noun string
}

// Path is where the verb's form posts.
func (v verb) Path() string { return "/" + string(v.Name) }

var (
	signalVerbs = seq.Map(wire.Actions, func(action wire.Action) verb { return verb{action, "signal"} })
	queueVerbs  = []verb{
		{wire.Action{Name: store.ActionPause, Label: "Pause", Effect: "Workers claim nothing more from them.", Note: "Submissions and running spins go on."}, "queue"},
		{wire.Action{Name: store.ActionResume, Label: "Resume", Effect: "Workers claim from them again."}, "queue"},
	}
)

// verbsFor returns the verbs that would change any of signals.
func (c *Console) verbsFor(signals ...store.Signal) []verb {
	return slices.DeleteFunc(slices.Clone(signalVerbs), func(v verb) bool {
		return !slices.ContainsFunc(signals, func(s store.Signal) bool {
			// The store would refuse to reclaim from a worker that is heard from.
			return s.Allows(v.Name) && (v.Name != store.ActionReclaim || c.now().Sub(s.ClaimedAt) > c.cfg.Timing.ReclaimAfter)
		})
	})
}

// verbsInBulk returns the verbs to offer for a filter that selects signals, and perhaps more.
// A grave one, or approval, is left out unless it applies to one of those.
func (c *Console) verbsInBulk(signals []store.Signal) []verb {
	apt := c.verbsFor(signals...)
	return slices.DeleteFunc(slices.Clone(signalVerbs), func(v verb) bool {
		return (v.Grave || v.Name == store.ActionApprove) && !slices.Contains(apt, v)
	})
}

// A preview is the dry run of an action, and the form that confirms it.
type preview struct {
	Verb  verb
	Terms []term
	Steps stepChoice
	store.Report
	// Action is where the form posts, and Back the page on which it all began.
	Action, Back string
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

func (c *Console) showPreview(w http.ResponseWriter, r *http.Request, selected wire.Values, p preview) {
	p.Terms, p.Action, p.Back = termsOf(selected), selected.At(p.Verb.Path()), backOf(r)
	f := frame{template: "confirm", Title: p.Verb.Label + "?"}
	if p.Outdated {
		f.status = http.StatusConflict
	}
	show(c, w, r, f, p)
}

func confirmed(r *http.Request) bool { return r.PostForm.Get("confirmed") == "yes" }

var (
	formParams   = []wire.Param{{Name: "confirmed"}, {Name: "back"}}
	signalParams = wire.FilterParams(slices.Concat([]wire.Param{{Name: "rerun"}, {Name: "seen"}, {Name: "reason"}}, stepParams, formParams)...)
	queueParams  = append([]wire.Param{{Name: "queue", Kind: wire.KindList}}, formParams...)
)

// maxSelected is about as many signals as can be run again within actionTimeout.
const maxSelected = store.MaxCounted

var errTooMany = &failure{http.StatusBadRequest, "Too many signals", "The filter selects more than " + number(maxSelected) +
	" signals, and nothing was changed. Narrow it, by phase for example, or use the command line, which has no limit."}

// onSignals acts on one signal at once. For a filter, a grave action, a choice about
// steps or a signal that needs consent, it first shows a dry run.
func (c *Console) onSignals(v verb) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		values, err := params(r, signalParams)
		if err != nil {
			return err
		}
		filter, filterErr := wire.ParseSelection(values, c.now())
		seen, seenErr := parseSeen(values["seen"])
		steps, stepsErr := parseStepChoice(values)
		if err := cmp.Or(filterErr, seenErr, stepsErr); err != nil {
			return err
		}
		d := store.Decision{
			Action: v.Name, Filter: filter, FromStart: steps.FromStart, StepsDone: steps.Done,
			Actor: c.actor(r), Reason: strings.TrimSpace(values["reason"]),
		}
		if v.Reruns {
			// Mending a reclaim takes in the reviews that it caused. Those still need consent.
			d.Limit, d.WithReviews = maxSelected, !filter.StrandedSince.IsZero()
		}
		if seen != nil {
			d.Filter, d.Seen = store.Filter{}, seen
		}

		outdated := false
		if confirmed(r) || len(filter.IDs) == 1 && !v.Grave && steps.IsZero() {
			if consent := r.PostForm.Get("rerun"); confirmed(r) && seen != nil {
				d.Rerun = consent != "" // each signal is held to the fence at which it was shown
			} else if confirmed(r) { // a script's form, which names no signals
				d.Consent = consent
			}
			report, err := c.store.Act(r.Context(), d)
			outdated = errors.Is(err, store.ErrChanged)
			needsConsent := !confirmed(r) && errors.Is(report.Refusal, store.ErrNoConsent)
			if !outdated && !needsConsent {
				return c.conclude(w, r, v, report, err)
			}
		}

		d.DryRun, d.Rerun, d.Consent = true, true, ""
		report, err := c.store.Act(r.Context(), d)
		switch {
		case errors.Is(err, context.DeadlineExceeded) && report.Changed+report.Skipped > maxSelected:
			return errTooMany
		case err == nil:
			// Formatting turns "1h" into a time, so that the action means what its dry run meant.
			c.showPreview(w, r, wire.FormatFilter(filter), preview{Verb: v, Steps: steps, Report: report, Outdated: outdated})
		}
		return err
	}
}

// onQueues acts on one queue at once, and on several after a dry run.
func (c *Console) onQueues(v verb) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		values, err := params(r, queueParams)
		if err != nil {
			return err
		}
		queues := slices.Compact(slices.Sorted(slices.Values(values.List("queue"))))
		dryRun := len(queues) > 1 && !confirmed(r)
		report, err := c.store.Act(r.Context(), store.Decision{Action: v.Name, Queues: queues, Actor: c.actor(r), DryRun: dryRun})
		if !dryRun {
			return c.conclude(w, r, v, report, err)
		}
		if err == nil {
			c.showPreview(w, r, wire.Values{"queue": values["queue"]}, preview{Verb: v, Report: report})
		}
		return err
	}
}
