package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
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
}

func (s *Store) actOnSignals(ctx context.Context, d Decision) (Report, error) {
	x := &execution{store: s, Decision: d, op: operations[d.Action], skipped: map[string]int{}, revived: map[identity]string{}}
	x.report.Phases = map[Phase]int{}
	if d.Seen != nil {
		x.seen = seq.GroupBy(d.Seen, func(seen Sighting) string { return seen.ID })
		x.Filter.IDs = seq.Map(d.Seen, func(seen Sighting) string { return seen.ID })
	}
	x.WithReviews = d.WithReviews || x.op.onlyReviews || d.Filter.Review || x.Filter.IDs != nil
	var reruns rerunList
	err := x.survey(ctx)
	if err == nil {
		err = x.run(ctx, &reruns)
	}
	x.report.Summary, x.report.Reruns = summarize(x.report.Changed, x.skipped), reruns.result()
	return x.report, err
}

// eachPage passes the selection to do, newest first.
func (x *execution) eachPage(ctx context.Context, do func([]*document) error) error {
	if x.Filter.IDs != nil && len(x.Filter.IDs) == 0 { // a listing would take that for no condition
		return nil
	}
	projection := withoutPayload
	if x.op.reruns && x.WithReviews { // a signal may be in review for its damaged payload
		projection = forListing
	}
	for after := ""; ; {
		page, next, err := x.store.page(ctx, x.Filter, after, maxPageSize, projection())
		if err == nil {
			err = do(page)
		}
		if err != nil || next == "" {
			return err
		}
		after = next
	}
}

func (x *execution) run(ctx context.Context, reruns *rerunList) error {
	missing := len(slices.Compact(slices.Sorted(slices.Values(x.Filter.IDs))))
	err := x.eachPage(ctx, func(page []*document) error {
		missing -= len(page)
		// The decisions are made in order, so that the newest signal of a fingerprint wins.
		var moves []move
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
		// Those that wait come first, or the ending of what they wait for would let them run.
		isWaiting := seq.GroupBy(moves, func(m move) bool { return m.Phase == Waiting })
		apply := func(_ int, m move) error { return x.skip(x.apply(ctx, m), 1) }
		if err := db.ForEachParallel(isWaiting[true], apply); err != nil {
			return err
		}
		return db.ForEachParallel(isWaiting[false], apply)
	})
	if missing > 0 && err == nil {
		return x.skip(refusalOf(ErrNotFound), missing)
	}
	return err
}

var errInReview = &refusal{ErrWrongPhase, "it awaits review, and the filter did not ask for those"}

// eligible returns the transition that the decision makes of d, or a refusal.
func (x *execution) eligible(d *document) (transition, error) {
	moved := func(seen Sighting) bool {
		return seen.Fence != nil && *seen.Fence != d.Fence || cmp.Or(seen.Phase, d.Phase) != d.Phase
	}
	selected := x.Filter.withImpliedPhases().Phases
	switch {
	case slices.ContainsFunc(x.seen[d.ID], moved):
		return transition{}, refusalOf(ErrChanged)
	case d.RequiresManualReview && !x.WithReviews:
		return transition{}, errInReview
	case len(selected) > 0 && !slices.Contains(selected, d.Phase): // it has moved on since it was listed
		return transition{}, &refusal{ErrWrongPhase, "it has become " + string(d.Phase)}
	}
	t, err := x.op.check(x.Action, &d.Signal)
	return t, cmp.Or(err, x.refuseUnlessInDoubt(&d.Signal))
}

// apply makes m. If its signal has changed since it was read, it reads it and decides again.
func (x *execution) apply(ctx context.Context, m move) (err error) {
	if x.DryRun {
		if x.op.foresee != nil {
			err = x.op.foresee(x.store, ctx, m.document)
		}
		return x.countUnless(err, m.document)
	}
	listed := m.document
	for range maxRounds {
		now, err := x.store.db.Now(ctx)
		if err != nil {
			return err
		}
		m.record, m.decision = ActionRecord{x.Action, x.Actor, x.Reason, x.FromStart, x.StepsDone, now}, &x.Decision
		written, err := x.op.write(x.store, ctx, m)
		if written || err != nil {
			return x.countUnless(err, m.document)
		}
		m, err = x.decideAgain(ctx, listed)
		if err != nil {
			return err
		}
	}
	return &refusal{ErrWrongPhase, "it keeps changing"}
}

// decideAgain returns the move for a signal that has changed since it was listed, or a refusal.
// A decision was never about a later spin, or about a review other than the one that was listed.
func (x *execution) decideAgain(ctx context.Context, listed *document) (move, error) {
	d, err := x.store.load(ctx, listed.ID)
	if errors.Is(err, ErrNotFound) {
		return move{}, refusalOf(ErrNotFound)
	}
	if err != nil {
		return move{}, err
	}
	t, err := x.eligible(d)
	if err == nil && x.op.reruns {
		err = x.mayRerun(d)
	}
	spunSince := d.Fence != listed.Fence && (d.RequiresManualReview || !x.op.anyFence)
	if err == nil && (spunSince || d.RequiresManualReview != listed.RequiresManualReview) {
		err = refusalOf(ErrChanged)
	}
	return move{document: d, t: t}, err
}

// countUnless counts d as changed, unless there is an error. It returns that.
func (x *execution) countUnless(err error, d *document) error {
	if err != nil {
		return err
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.report.Changed++
	x.report.Phases[d.Phase]++
	if d.AtMostOnce {
		x.report.AtMostOnce++
	}
	if len(x.report.Counted) < MaxCounted {
		x.report.Counted = append(x.report.Counted, d.Sighting())
	}
	return nil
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
