package store

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/signal-spindle/spindle/store/internal/db"
)

// A Result says what became of a [Request].
type Result struct {
	// ID identifies the signal that was created, or the one that absorbed the duplicate.
	ID string
	// Duplicate says that the request was counted in a signal that already existed, or that its key was known.
	Duplicate bool
	// OccurrenceCount is the signal's count, this request included.
	OccurrenceCount int64
	// BeganStorm is set for the one request that marked the signal as a storm.
	BeganStorm bool
	// Refusal wraps [ErrKeyReused] or [ErrActiveTwin] if the request was not stored for that reason, and is otherwise nil.
	Refusal error
}

// Submit stores a request on a majority, as a new signal or as one more
// occurrence of the signal that holds its fingerprint, or of that one's successor.
//
// If ctx has a transaction on [Config.Client], Submit joins it, and reports a
// race as a transient transaction error.
func (s *Store) Submit(ctx context.Context, req Request) (Result, error) {
	req, err := s.accept(ctx, req)
	if err != nil {
		return Result{}, err
	}
	if len(req.After) > 0 {
		results, err := s.SubmitBatch(ctx, []Request{req})
		if err != nil {
			return Result{}, withoutPosition(err)
		}
		return results[0], nil
	}
	if ctx, ok := db.Join(ctx); ok {
		var result Result
		err := s.submitAll(ctx, []occurrence{{Request: req, result: &result}})
		return result, wrap("submit", cmp.Or(err, result.Refusal))
	}
	req.Payload, req.Labels = slices.Clone(req.Payload), maps.Clone(req.Labels) // the write may outlast this call
	ctx, cancel := context.WithTimeout(ctx, s.cfg.OpTimeout)
	defer cancel()
	group := &s.submissions
	switch {
	case req.IdempotencyKey != "":
		group = &s.keyedSubmissions
	case req.Fingerprint != "" && s.fingerprintTurns.Taken(identity{req.Queue, req.Target, req.Fingerprint}):
		group = &s.stormSubmissions
	}
	var out submitted
	err = s.outlastRivals(ctx, func() (err error) { // outside the group, whose other calls need not wait for that
		out, err = group.Do(ctx, req)
		return cmp.Or(err, out.err)
	})
	return out.result, wrap("submit", err)
}

// SubmitBatch is [Store.Submit] for many requests, and much faster than a loop.
// If one is invalid, or reuses a key that was taken before the call, none is stored. One that is refused
// with [ErrActiveTwin] does not stop the others, and a result with a Refusal was not stored. The results
// are in the requests' order, and are returned with a database error too: a request whose result has
// an ID was stored, and any other may or may not have been. To try those again, use a [Batch].
//
// If any request has a Ref or an After, one transaction stores them all: see [MaxWholeRequests]. With a Ref,
// any refusal then stops the whole. If the transaction is the caller's, abort it after an error.
func (s *Store) SubmitBatch(ctx context.Context, reqs []Request) ([]Result, error) {
	all, results, err := s.acceptAll(ctx, reqs)
	if err != nil {
		return nil, err
	}
	ctx, _ = db.Join(ctx)
	if burst(all).isLinked() {
		err := s.submitWhole(ctx, &wholeSubmission{all: all})
		return results, cmp.Or(wrap("submit", err), firstRefusal(results))
	}
	begun := false
	err = s.outlastRivals(ctx, func() error {
		fresh, twins, err := s.siftByKey(ctx, unanswered(all))
		switch {
		case err != nil:
			return err
		case !begun && firstRefusal(results) != nil:
			burst(all).keepRefusals()
			return nil
		}
		begun = true
		return s.storeAll(ctx, fresh, twins)
	})
	return results, cmp.Or(wrap("submit", err), firstRefusal(results))
}

func firstRefusal(results []Result) error {
	for i, result := range results {
		if result.Refusal != nil {
			return &RequestError{i, result.Refusal}
		}
	}
	return nil
}

// withoutPosition is for the error of a batch of one.
func withoutPosition(err error) error {
	if one, ok := errors.AsType[*RequestError](err); ok {
		return wrap("submit", one.Err)
	}
	return err
}

// accept returns req as it is to be stored, or refuses it.
func (s *Store) accept(ctx context.Context, req Request) (Request, error) {
	if err := req.Validate(); err != nil {
		return req, err
	}
	if s.db.Standalone() {
		switch {
		case req.IdempotencyKey != "":
			return req, needsTransactions("idempotencyKey")
		case len(req.After) > 0:
			return req, needsTransactions("after")
		case req.Ref != "":
			return req, needsTransactions("ref")
		}
	}
	if req.Traceparent == "" && s.cfg.Traceparent != nil {
		if own := s.cfg.Traceparent(ctx); checkTraceparent(own) == nil { // a bad trace is no reason to lose work
			req.Traceparent = own
		}
	}
	return req.withDefaults(), nil
}

// acceptAll returns an occurrence for each request, and the results that those point at.
func (s *Store) acceptAll(ctx context.Context, reqs []Request) (all []occurrence, results []Result, err error) {
	all, results = make([]occurrence, len(reqs)), make([]Result, len(reqs))
	for i, req := range reqs {
		all[i].result = &results[i]
		all[i].Request, err = s.accept(ctx, req)
		if err != nil {
			return nil, nil, &RequestError{i, err}
		}
	}
	if burst(all).isLinked() {
		if err := checkWhole(reqs); err != nil {
			return nil, nil, err
		}
	}
	return all, results, nil
}

// insertChunk is how many requests go into one command.
const insertChunk = 1000

type submitted struct {
	result Result
	err    error
}

// submitConcurrent serves concurrent calls of Submit with one batch. Besides
// saving commands, that keeps a storm from fighting over its one document.
func (s *Store) submitConcurrent(reqs []Request, answer func(int, submitted)) {
	all, results := make([]occurrence, len(reqs)), make([]Result, len(reqs))
	for i, req := range reqs {
		all[i] = occurrence{Request: req, result: &results[i]}
		if !all[i].hasKey() { // the result of a key is final only once its transaction has committed
			all[i].stored = func() { answer(i, submitted{results[i], results[i].Refusal}) }
		}
	}
	err := s.submitAll(s.db.Lifetime(), all)
	for i, result := range results {
		out := submitted{result: result}
		if result.ID == "" {
			out.err = cmp.Or(result.Refusal, err)
		}
		answer(i, out)
	}
}

func (r Request) size() int { return len(r.Payload) }

// submitAll fills in the result of each occurrence that it stores or refuses.
func (s *Store) submitAll(ctx context.Context, all []occurrence) error {
	fresh, twins, err := s.siftByKey(ctx, all)
	if err != nil {
		return err
	}
	return s.storeAll(ctx, fresh, twins)
}

// storeAll stores what siftByKey has left.
func (s *Store) storeAll(ctx context.Context, fresh []occurrence, twins twins) error {
	defer twins.answer()
	for chunk := range db.Chunks(fresh, insertChunk, occurrence.size) {
		err := s.requireIndexes(ctx, slices.ContainsFunc(chunk, func(o occurrence) bool { return o.Fingerprint != "" }))
		if err != nil {
			return err
		}
		store := s.storeBursts
		if burst(chunk).hasKey() {
			store = s.storeKeyed
		}
		if err := store(ctx, groupIntoBursts(chunk)); err != nil {
			return err
		}
	}
	return nil
}
