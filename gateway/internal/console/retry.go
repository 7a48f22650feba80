package console

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/signal-spindle/spindle/store"
)

const maxSelected, selectPage, maxRerunsShown = 20_000, 1000, 10

var errTooMany = &failure{http.StatusBadRequest, "Too many signals", "The filter selects more than " + number(maxSelected) +
	" signals, and nothing was changed. Narrow it, by phase for example, or use the command line, which has no limit."}

// retry reads the signals first, and then names to the store only those that it
// has seen. Handed the filter itself, the store would also rerun an at-most-once
// signal that came to match while the operator was deciding.
func (c *Console) retry(w http.ResponseWriter, r *http.Request) error {
	s, err := c.chosen(r, "stranded", "rerun")
	if err != nil {
		return err
	}
	stranded, err := parseMoment("stranded", r.Form.Get("stranded"), c.now())
	if err != nil {
		return err
	}
	p, err := c.planRetry(r.Context(), s.Filter, stranded)
	if err != nil {
		return err
	}

	consent := r.PostForm.Get("rerun")
	outdated := consent != "" && consent != p.reruns.Consent
	ask := outdated || !confirmed(r) && (len(s.IDs) != 1 || p.reruns.Count > 0)
	if !ask && consent == "" {
		p.leaveOutReruns()
	}
	summary, err := c.carryOut(r.Context(), p, ask)
	if !ask {
		return c.conclude(w, r, retry, summary, err)
	}
	if err != nil {
		return err
	}
	terms := s.terms()
	if !stranded.IsZero() {
		s.fields.Set("stranded", stranded.UTC().Format(time.RFC3339Nano))
		terms = append(terms, term{"stranded since", stranded.UTC().Format(time.RFC3339)})
	}
	c.showPreview(w, r, s.fields, preview{
		Verb: retry, Terms: terms, Summary: summary,
		Reruns: p.reruns, Candidates: len(p.candidates), Outdated: outdated,
	})
	return nil
}

// A plan is what a retry has found to do.
type plan struct {
	candidates []candidate
	reruns     reruns
	left       store.Summary // what it has skipped so far
}

type candidate struct {
	id         string
	atMostOnce bool
}

// reruns are the at-most-once signals of a plan.
type reruns struct {
	Count int
	First []store.Signal
	// Consent stands for exactly these signals at exactly these fences, so an
	// operator's yes is good for one more spin of each and for nothing else.
	Consent string
}

// planRetry sorts out what filter selects. Unless stranded is zero, it takes only
// what a reclaim has stranded since then, in review or not.
func (c *Console) planRetry(ctx context.Context, filter store.Filter, stranded time.Time) (p plan, err error) {
	withReview := filter.Review || len(filter.IDs) > 0 || !stranded.IsZero()
	var fences []byte
	seen := 0
	for after, more := "", true; more; more = after != "" {
		page, err := c.store.List(ctx, filter, after, selectPage)
		if err != nil {
			return plan{}, err
		}
		if seen += len(page.Signals); seen > maxSelected {
			return plan{}, errTooMany
		}
		for _, s := range page.Signals {
			switch {
			case !stranded.IsZero() && !strandedSince(s, stranded):
			case s.RequiresManualReview && !withReview:
				skip(&p.left, "it awaits review, and the filter did not ask for those", 1)
			case !hasStopped(s.Phase):
				skip(&p.left, "it is "+string(s.Phase), 1)
			case s.Damage != "":
				skip(&p.left, "its stored document is damaged", 1)
			default:
				p.candidates = append(p.candidates, candidate{s.ID, s.AtMostOnce})
				if s.AtMostOnce {
					fences = fmt.Appendf(fences, "%q %d\n", s.ID, s.Fence)
					if p.reruns.Count++; p.reruns.Count <= maxRerunsShown {
						s.Payload = nil
						p.reruns.First = append(p.reruns.First, s)
					}
				}
			}
		}
		after = page.Next
	}
	if len(filter.IDs) > 0 {
		skip(&p.left, store.ErrNotFound.Error(), len(slices.Compact(slices.Sorted(slices.Values(filter.IDs))))-seen)
	}
	p.reruns.Consent = digest(fences)
	return p, nil
}

func (p *plan) leaveOutReruns() {
	p.candidates = slices.DeleteFunc(p.candidates, func(c candidate) bool { return c.atMostOnce })
	skip(&p.left, "it is at-most-once, and you did not ask to run it again", p.reruns.Count)
}

func (c *Console) carryOut(ctx context.Context, p plan, dryRun bool) (store.Summary, error) {
	if len(p.candidates) == 0 { // a filter without ids would select everything
		return p.left, nil
	}
	var named store.Filter
	for _, signal := range p.candidates {
		named.IDs = append(named.IDs, signal.id)
	}
	summary, err := c.store.RetryAll(ctx, named, dryRun)
	for _, reason := range p.left.Reasons {
		skip(&summary, reason.Reason, reason.Count)
	}
	return summary, err
}
