package console

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/signal-spindle/spindle/store"
)

// A verb is an action as the pages name it.
type verb struct {
	Name, Noun, Effect string
	path, note         string
}

var (
	retry = verb{Name: "Retry", Noun: "signal", path: "/retry",
		Effect: "Each becomes Pending, with its attempts afresh."}
	cancel = verb{Name: "Cancel", Noun: "signal", path: "/cancel",
		Effect: "Signals that come to match before you confirm are cancelled too.",
		note:   "One that is spinning stops at its worker's next heartbeat, and may still complete."}
	pause = verb{Name: "Pause", Noun: "queue", path: "/pause",
		Effect: "Workers claim nothing more from them.",
		note:   "Submissions and running spins go on."}
	resume = verb{Name: "Resume", Noun: "queue", path: "/resume",
		Effect: "Workers claim from them again."}
)

// A preview is the dry run of an action, and the form that confirms it.
type preview struct {
	Verb  verb
	Terms []term
	store.Summary
	Action, Back string

	// Reruns are the at-most-once signals among a retry's Candidates.
	Reruns     reruns
	Candidates int
	// Outdated says that the reruns are no longer those that were confirmed.
	Outdated bool
}

func (c *Console) showPreview(w http.ResponseWriter, r *http.Request, fields url.Values, p preview) {
	p.Action, p.Back = withQuery(p.Verb.path, fields), backOf(r)
	f := frame{template: "confirm", Title: p.Verb.Name + "?"}
	if p.Outdated {
		f.status = http.StatusConflict
	}
	show(c, w, r, f, p)
}

func confirmed(r *http.Request) bool { return r.PostForm.Get("confirmed") == "yes" }

// chosen reads what an action applies to. It pins "1h" to a time, so that the
// action means what its dry run meant.
func (c *Console) chosen(r *http.Request, others ...string) (selection, error) {
	s, err := parseSelection(r.Form, c.now(), append(others, "confirmed", "back")...)
	if err == nil && s.Empty() {
		err = invalid("the filter", "is empty: say which signals to act on")
	}
	if !s.Since.IsZero() {
		s.fields.Set("since", s.Since.UTC().Format(time.RFC3339Nano))
	}
	return s, err
}

func (c *Console) cancel(w http.ResponseWriter, r *http.Request) error {
	s, err := c.chosen(r)
	if err != nil {
		return err
	}
	dryRun := len(s.IDs) != 1 && !confirmed(r)
	summary, err := c.store.CancelAll(r.Context(), s.Filter, dryRun)
	switch {
	case !dryRun:
		return c.conclude(w, r, cancel, summary, err)
	case errors.Is(err, context.DeadlineExceeded) && summary.Changed+summary.Skipped > maxSelected:
		return errTooMany
	case err == nil:
		c.showPreview(w, r, s.fields, preview{Verb: cancel, Terms: s.terms(), Summary: summary})
	}
	return err
}

// onQueues pauses or resumes one queue at once, or several after a dry run.
func (c *Console) onQueues(v verb, do func(context.Context, string) (bool, error)) handler {
	already := map[verb]string{pause: "it is already paused", resume: "it is not paused"}[v]
	return func(w http.ResponseWriter, r *http.Request) error {
		names := slices.Compact(slices.Sorted(slices.Values(r.Form["queue"])))
		err := checkFields(r.Form, []string{"queue", "confirmed", "back"})
		if len(names) == 0 || names[0] == "" {
			err = cmp.Or(err, invalid("queue", "is required"))
		}
		for _, name := range names {
			err = cmp.Or(err, store.Filter{Queue: name}.Validate())
		}
		if err != nil {
			return err
		}

		act, dryRun := do, len(names) > 1 && !confirmed(r)
		if dryRun {
			act = func(ctx context.Context, name string) (bool, error) {
				stats, err := c.stats.get(ctx)
				paused := slices.ContainsFunc(stats.Queues, func(q store.QueueStats) bool { return q.Name == name && q.Paused })
				return paused != (v == pause), err
			}
		}
		var summary store.Summary
		for _, name := range names {
			var changed bool
			if changed, err = act(r.Context(), name); err != nil {
				break
			}
			if changed {
				summary.Changed++
			} else {
				skip(&summary, already, 1)
			}
		}
		if !dryRun {
			return c.conclude(w, r, v, summary, err)
		}
		if err == nil {
			s := selection{fields: url.Values{"queue": names}}
			c.showPreview(w, r, s.fields, preview{Verb: v, Terms: s.terms(), Summary: summary})
		}
		return err
	}
}

// skip counts n more in summary, whose reasons stay the commonest first.
func skip(summary *store.Summary, reason string, n int) {
	if n == 0 {
		return
	}
	summary.Skipped += n
	if i := slices.IndexFunc(summary.Reasons, func(r store.SkipReason) bool { return r.Reason == reason }); i >= 0 {
		summary.Reasons[i].Count += n
	} else {
		summary.Reasons = append(summary.Reasons, store.SkipReason{Reason: reason, Count: n})
	}
	slices.SortStableFunc(summary.Reasons, func(a, b store.SkipReason) int { return b.Count - a.Count })
}

// canCancel and canRetry say which buttons to offer. The store has the last word.
func canCancel(s store.Signal) bool {
	return s.RequiresManualReview || !s.Phase.Terminal() && (s.Phase != store.Processing || !s.CancelRequested)
}

func canRetry(s store.Signal) bool { return s.Damage == "" && hasStopped(s.Phase) }

// hasStopped reports whether a signal in this phase is going nowhere, short of success.
func hasStopped(phase store.Phase) bool {
	return phase != store.Pending && phase != store.Processing && phase != store.Completed
}
