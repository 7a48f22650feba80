package store

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// FollowUp adds requests to a claim, and writes nothing. [Store.Complete] stores them in its own transaction, after
// the signal has freed its fingerprint, so they exist only if the completion does. Those of all calls make
// one batch that is stored whole, and may name each other's refs, or the claim's own signal.
//
// A refusal that only the database can give, such as [ErrKeyReused], must not undo the success. None of
// them is stored then, and [Signal.FollowUpsDropped] says why. Inside a caller's transaction, Complete returns it instead.
func (s *Store) FollowUp(ctx context.Context, c *Claim, reqs ...Request) error {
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
	// stored is what the last try at the completion wrote, until its after-effects have run.
	stored atomic.Pointer[whole]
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
		f.check = wholeCheck{}
		return cmp.Or(f.check.add(f.reqs), err)
	}
	f.reqs = append(f.reqs, accepted...)
	return nil
}

// list returns nil if there are none.
func (f *followUps) list() []Request {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clip(f.reqs)
}

// writeFollowUps must run in the completion's transaction. It returns any refusal as an error.
func (s *Store) writeFollowUps(ctx context.Context, c *Claim, reqs []Request) error {
	all, results := make([]occurrence, len(reqs)), make([]Result, len(reqs))
	for i, req := range reqs {
		all[i] = occurrence{Request: req, result: &results[i]}
	}
	w, err := s.newWhole(ctx, all)
	if err == nil && firstRefusal(results) == nil {
		err = w.write(ctx)
	}
	c.followUps.stored.Store(w)
	return cmp.Or(firstRefusal(results), err)
}

func (s *Store) dropFollowUps(c *Claim, refusal error) {
	s.cfg.Logger.Error().Err(refusal).Str("signal", c.at.ID).Msg("a signal completes without its follow-ups, which were refused")
	why := clipTo(refusal.Error(), maxErrorBytes)
	c.remarks.followUpsDropped.Store(&why)
	c.followUps.stored.Store(nil)
	c.followUps.mu.Lock()
	defer c.followUps.mu.Unlock()
	c.followUps.reqs = nil
}
