package store

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/signal-spindle/spindle/store/internal/db"
)

// FollowUp adds requests to a claim, and writes nothing. [Store.Complete] stores them in its own transaction, after
// the signal has freed its fingerprint, so they exist only if the completion does. Those of all calls make
// one batch that is stored whole, and may name each other's refs, or the claim's own signal.
//
// A refusal that only the database can give, such as [ErrKeyReused], must not undo the success. None of
// them is stored then, and [Signal.FollowUpsDropped] says why. Inside a caller's transaction, Complete returns it instead.
func (s *Store) FollowUp(ctx context.Context, c *Claim, reqs ...Request) error {
	if _, inTransaction := db.Join(ctx); inTransaction {
		return invalid("ctx", "has a transaction, which may be repeated: add follow-ups before it, or submit in it")
	}
	if s.db.Standalone() && len(reqs) > 0 {
		return needsTransactions("a follow-up")
	}
	return c.followUps.add(reqs, func(req Request) (Request, error) {
		req.followUpOf = c.at.ID
		return s.accept(ctx, req)
	})
}

// followUps are the requests that go with a claim's completion.
type followUps struct {
	mu    sync.Mutex
	reqs  []Request
	check wholeCheck
	// uncommitted is what a caller's transaction has written of them, until its after-effects have run.
	uncommitted atomic.Pointer[whole]
}

func (f *followUps) afterCallersCommit(ctx context.Context) {
	if w := f.uncommitted.Swap(nil); w != nil {
		w.afterCommit(ctx)
	}
}

// keepOnly forgets all but the first n.
func (f *followUps) keepOnly(n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if n < len(f.reqs) {
		f.reqs = slices.Clip(f.reqs[:n])
		f.recheck()
	}
	f.uncommitted.Store(nil)
}

// recheck makes the check forget requests that were not kept.
func (f *followUps) recheck() {
	f.check = wholeCheck{}
	_ = f.check.add(f.reqs) // they have passed before
}

// add takes all of reqs, or none.
func (f *followUps) add(reqs []Request, accept func(Request) (Request, error)) (err error) {
	accepted := make([]Request, len(reqs))
	for i, req := range reqs {
		req.Payload, req.Labels, req.After = slices.Clone(req.Payload), maps.Clone(req.Labels), slices.Clone(req.After)
		if accepted[i], err = accept(req); err != nil {
			return &RequestError{i, err}
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.check.add(accepted); err != nil {
		f.recheck()
		return err
	}
	f.reqs = append(f.reqs, accepted...)
	return nil
}

func (f *followUps) list() []Request {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clip(f.reqs)
}

// completeWithFollowUps is one transaction. If they are refused, it drops them and reports no match, so that the next round goes without.
func (s *Store) completeWithFollowUps(ctx context.Context, c *Claim, reqs []Request) (matched bool, err error) {
	all, results := make([]occurrence, len(reqs)), make([]Result, len(reqs))
	for i, req := range reqs {
		all[i] = occurrence{Request: req, result: &results[i]}
	}
	err = s.submitWhole(ctx, &wholeSubmission{all: all, claim: c})
	switch err = cmp.Or(err, firstRefusal(results)); {
	case errors.Is(err, errNotCompleted):
		return false, nil
	case isRefusal(err) && !db.Joined(ctx):
		s.cfg.Logger.Error().Err(err).Str("signal", c.at.ID).Msg("a signal completes without its follow-ups, which were refused")
		c.remarks.followUpsDropped.Store(new(clipTo(err.Error(), maxErrorBytes)))
		c.followUps.keepOnly(0)
		s.followUpsDropped.WithLabelValues(s.metrics.Queue(c.at.Queue)).Inc()
		return false, nil
	}
	return err == nil, err
}
