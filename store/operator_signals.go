package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"

	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
)

// An operation is how an action is carried out on one signal. Which phases it
// applies to, and what they become, is the lifecycle's to say.
type operation struct {
	// wrongPhase begins the reason for skipping a signal in any other phase.
	wrongPhase string
	// reruns says that the signal will spin again. That needs its fingerprint back
	// and, if it is at most once, the operator's consent.
	reruns bool
	// refuse, if set, gives a further reason to skip a signal, or nil.
	refuse func(*Signal) error
	// changesNothing, if set, reports that the action is accepted but was already done.
	changesNothing func(*Signal) bool
	// write makes the transition, unless the signal has changed since it was read.
	write func(*Store, context.Context, *document, transition) (written bool, err error)
}

// check returns the transition that action makes of signal, or a refusal.
func (op operation) check(action Action, signal *Signal) (transition, error) {
	t, allowed := signal.transitionFor(action)
	switch {
	case !allowed:
		return t, &refusal{ErrWrongPhase, op.wrongPhase + " " + string(signal.Phase)}
	case op.refuse != nil:
		return t, op.refuse(signal)
	}
	return t, nil
}

// A refusal is why a signal is skipped: a sentinel error, in words for an operator.
type refusal struct {
	kind   error
	reason string
}

func refusalOf(kind error) *refusal { return &refusal{kind, kind.Error()} }

func (r *refusal) Error() string { return r.reason }
func (r *refusal) Unwrap() error { return r.kind }

// sameFence tells d from a later round of the same phase. With the phase that a
// transition matches, it keeps a write from applying to a signal that has moved on.
func (d *document) sameFence() bson.M {
	if d.Damage != "" {
		return nil
	}
	return bson.M{"fence": d.Fence}
}

// An execution is one call of Act on signals.
type execution struct {
	store *Store
	Decision
	op   operation
	seen map[string][]Sighting
	// consented has the fence of each at-most-once signal that Consent covers.
	consented map[string]int64

	mu      sync.Mutex
	changed int
	skipped map[string]int
	refusal error
	// revived has the one signal of each fingerprint that may take it back.
	revived map[identity]string
}

func (s *Store) actOnSignals(ctx context.Context, d Decision) (Report, error) {
	x := &execution{store: s, Decision: d, op: operations[d.Action], skipped: map[string]int{}, revived: map[identity]string{}}
	if d.Seen != nil {
		x.seen = seq.GroupBy(d.Seen, func(seen Sighting) string { return seen.ID })
		x.Filter.IDs = seq.Map(d.Seen, func(seen Sighting) string { return seen.ID })
	}
	x.WithReviews = d.WithReviews || d.Filter.Review || x.Filter.IDs != nil
	var reruns rerunList
	err := x.survey(ctx)
	if err == nil {
		err = x.run(ctx, &reruns)
	}
	return Report{Summary: summarize(x.changed, x.skipped), Refusal: x.refusal, Reruns: reruns.result()}, err
}

// eachPage passes the selection to do, newest first.
func (x *execution) eachPage(ctx context.Context, do func([]*document) error) error {
	if x.Filter.IDs != nil && len(x.Filter.IDs) == 0 { // a listing would take that for no condition
		return nil
	}
	projection := withoutPayload
	if x.op.reruns && x.WithReviews { // a signal may be in review for its damaged payload
		projection = options.Find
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
		type step struct {
			*document
			transition
		}
		var steps []step
		for _, d := range page {
			t, err := x.eligible(d)
			if err == nil && x.op.reruns {
				reruns.add(&d.Signal)
				err = x.mayRerun(d)
			}
			if err != nil {
				_ = x.count(err, 1) // it is a refusal
				continue
			}
			steps = append(steps, step{d, t})
		}
		return db.ForEachParallel(steps, func(_ int, s step) error { return x.count(x.apply(ctx, s.document, s.transition), 1) })
	})
	if missing > 0 && err == nil {
		return x.count(refusalOf(ErrNotFound), missing)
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
	return x.op.check(x.Action, &d.Signal)
}

// actRounds is ample, since each further round needs the signal to change once more.
const actRounds = 100

// apply makes t on d. If d has changed since it was read, it reads it and decides again.
func (x *execution) apply(ctx context.Context, d *document, t transition) error {
	if x.DryRun {
		if x.op.reruns {
			return x.store.foreseeTwin(ctx, d)
		}
		return nil
	}
	for range actRounds {
		written, err := x.op.write(x.store, ctx, d, t)
		if written || err != nil {
			return err
		}
		d, err = x.store.load(ctx, d.ID)
		if errors.Is(err, ErrNotFound) {
			return refusalOf(ErrNotFound)
		}
		if err != nil {
			return err
		}
		t, err = x.eligible(d)
		if err == nil && x.op.reruns {
			err = x.mayRerun(d)
		}
		if err != nil {
			return err
		}
	}
	return &refusal{ErrWrongPhase, "it keeps changing"}
}

// count notes the result of n signals. It returns err unless that is a refusal.
func (x *execution) count(err error, n int) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if refused, ok := errors.AsType[*refusal](err); ok {
		x.skipped[refused.reason] += n
		x.refusal = cmp.Or(x.refusal, err)
		return nil
	}
	if err == nil {
		x.changed += n
	}
	return err
}
