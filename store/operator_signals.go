package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/signal-spindle/spindle/internal/seq"
)

// An execution is one call of Act on signals.
type execution struct {
	store *Store
	Decision
	op   operation
	seen map[string][]Sighting
	// consented has the fence of each at-most-once signal that Consent covers.
	consented map[string]int64

	mu      sync.Mutex
	report  Report
	skipped map[string]int
	// revived has the one signal of each fingerprint that may take it back.
	revived map[identity]string
	// heldUp has the writes that are left for last.
	heldUp []heldWrite
	// unaudited has the signals that were changed since audit was last called, with their notes.
	unaudited []*document
}

func (s *Store) actOnSignals(ctx context.Context, d Decision) (Report, error) {
	x := &execution{store: s, Decision: d, op: operations[d.Action], skipped: map[string]int{}, revived: map[identity]string{}}
	x.report.Phases = map[Phase]int{}
	x.Filter.Scope = d.Scope.and(d.Filter.Scope)
	if d.Seen != nil {
		x.seen = seq.GroupBy(d.Seen, func(seen Sighting) string { return seen.ID })
		x.Filter.IDs = seq.Map(d.Seen, func(seen Sighting) string { return seen.ID })
	}
	x.WithReviews = d.WithReviews || x.op.onlyReviews || d.Filter.Review || x.Filter.IDs != nil
	var reruns rerunList
	var err error
	if !d.DryRun { // or it could pass over a signal for the change of an earlier try, which is then rolled back
		err = s.db.ProbeSignalsIn(ctx, x.Filter.queues().at("queue"))
	}
	if err == nil {
		err = x.survey(ctx)
	}
	if err == nil {
		err = x.run(ctx, &reruns)
	}
	err = cmp.Or(err, x.audit(ctx, err))
	x.report.Summary, x.report.Reruns = summarize(x.report.Changed, x.skipped), reruns.result()
	return x.report, err
}

// eachPage passes the selection to do. The signals of any one queue come newest first.
func (x *execution) eachPage(ctx context.Context, do func([]*document) error) error {
	if x.Filter.IDs != nil && len(x.Filter.IDs) == 0 { // a listing would take that for no condition
		return nil
	}
	projection := withoutPayload
	if x.op.reruns && x.WithReviews { // a signal may be in review for its damaged payload
		projection = forListing
	}
	p, err := x.store.plan(ctx, x.Filter, "")
	if err != nil {
		return err
	}
	for _, part := range p.parts() {
		listing := x.store.newListing(part, projection)
		for more := true; more; {
			var page []*document
			page, more, err = listing.next(ctx, maxPageSize)
			if err == nil {
				err = do(page)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// run reads and decides each page while the one before it is being written.
func (x *execution) run(ctx context.Context, reruns *rerunList) error {
	missing := len(slices.Compact(slices.Sorted(slices.Values(x.Filter.IDs))))
	awaitPage := func() error { return nil }
	err := x.eachPage(ctx, func(page []*document) error {
		missing -= len(page)
		moves, err := x.skipTwins(ctx, x.decide(page, reruns))
		if err := cmp.Or(awaitPage(), err); err != nil {
			return err
		}
		awaitPage = x.beginPage(ctx, moves)
		return nil
	})
	err = cmp.Or(awaitPage(), err)
	if missing > 0 && err == nil {
		_ = x.skip(refusalOf(ErrNotFound), missing) // it is a refusal
	}
	return x.finishHeldUp(ctx, err)
}

// decide returns the moves of a page, and skips its other signals. It goes in order, so that the newest signal of a fingerprint wins.
func (x *execution) decide(page []*document, reruns *rerunList) (moves []move) {
	for _, d := range page {
		t, err := x.eligible(d)
		if err == nil && x.op.reruns {
			reruns.add(&d.Signal, x.needsConsent(d))
			err = x.mayRerun(d)
		}
		if err != nil {
			_ = x.skip(err, 1) // it is a refusal
			continue
		}
		moves = append(moves, move{document: d, t: t})
	}
	return moves
}

// beginPage applies moves in the background. The first call of await waits for that, and shows the progress.
func (x *execution) beginPage(ctx context.Context, moves []move) (await func() error) {
	applied := make(chan error, 1)
	go func() {
		var err error
		for _, some := range waitersFirst(moves) {
			if err == nil {
				err = x.applyAll(ctx, some)
			}
		}
		applied <- cmp.Or(err, x.audit(ctx, err))
	}()
	return sync.OnceValue(func() error {
		defer x.showProgress()
		return <-applied
	})
}

// waitersFirst puts moves, which come newest first, in groups to apply in turn. The ending of what a signal waits for would let it run.
func waitersFirst(moves []move) [][]move {
	var leaves, waiters, rest []move
	var links [][]move
	for _, m := range moves {
		switch {
		case m.waitsFor(ForDependencies) && m.AfterFailure && m.HasDependents:
			links = append(links, []move{m})
		case m.waitsFor(ForDependencies) && m.AfterFailure:
			leaves = append(leaves, m)
		case m.waitsFor(ForDependencies), m.waitsFor(ForPredecessor):
			waiters = append(waiters, m)
		default:
			rest = append(rest, m)
		}
	}
	return slices.Concat([][]move{leaves}, links, [][]move{waiters, rest})
}

func (x *execution) showProgress() {
	if x.OnProgress != nil {
		x.OnProgress(summarize(x.report.Changed, x.skipped))
	}
}

var errInReview = &refusal{ErrWrongPhase, "it awaits review, and the filter did not ask for those"}

// eligible returns the transition that the decision makes of d, or a refusal.
func (x *execution) eligible(d *document) (transition, error) {
	moved := func(seen Sighting) bool {
		return seen.Fence != nil && *seen.Fence != d.Fence || cmp.Or(seen.Phase, d.Phase) != d.Phase
	}
	selected := x.Filter.withImpliedPhases().Phases
	switch {
	case d.Deleted:
		return transition{}, refusalOf(ErrNotFound)
	case slices.ContainsFunc(x.seen[d.ID], moved):
		return transition{}, refusalOf(ErrChanged)
	case d.RequiresManualReview && !x.WithReviews:
		return transition{}, errInReview
	case len(selected) > 0 && !slices.Contains(selected, d.Phase): // it has moved on since it was listed
		return transition{}, &refusal{ErrWrongPhase, "it has become " + string(d.Phase)}
	}
	t, err := x.op.check(x.Action, &d.Signal, x.store.db.At(time.Now()))
	return t, cmp.Or(err, x.refuseUnlessInDoubt(&d.Signal))
}

// A change is what the report keeps of a signal that was changed, as it stood before.
type change struct {
	Sighting
	atMostOnce, hasDependents bool
}

func changeOf(d *document) change { return change{d.Sighting(), d.AtMostOnce, d.HasDependents} }

// countUnless counts d as changed, unless there is an error. It returns that.
func (x *execution) countUnless(err error, d *document) error {
	if err == nil {
		x.count(changeOf(d))
	}
	return err
}

func (x *execution) count(c change) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.report.Changed++
	x.report.Phases[c.Phase]++
	if c.atMostOnce {
		x.report.AtMostOnce++
	}
	if c.hasDependents {
		x.report.WithDependents++
	}
	if len(x.report.Counted) < MaxCounted {
		x.report.Counted = append(x.report.Counted, c.Sighting)
	}
}

func (x *execution) countUnconfirmed(n int) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.report.Unconfirmed += n
}

// skip counts n signals as skipped if err is a refusal. It returns any other error.
func (x *execution) skip(err error, n int) error {
	refused, ok := errors.AsType[*refusal](err)
	if !ok {
		return err
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.skipped[refused.reason] += n
	x.report.Refusal = cmp.Or(x.report.Refusal, err)
	return nil
}
