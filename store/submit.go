package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
)

// A Result says what became of a [Request].
type Result struct {
	// ID identifies the signal that was created, or the one that absorbed the duplicate.
	ID string
	// Duplicate says that the request was counted in a signal that already existed.
	Duplicate bool
	// OccurrenceCount is the signal's count, this request included.
	OccurrenceCount int64
	// BeganStorm is set for the one request that marked the signal as a storm.
	BeganStorm bool
}

// Submit stores a request on a majority, as a new signal or as one more
// occurrence of the signal that holds its fingerprint, or of that one's successor.
//
// If ctx has a transaction on [Config.Client], Submit joins it, and reports a
// race as a transient transaction error.
func (s *Store) Submit(ctx context.Context, req Request) (Result, error) {
	if err := req.Validate(); err != nil {
		return Result{}, err
	}
	req = req.withDefaults()
	if ctx, ok := db.Join(ctx); ok {
		results := make([]Result, 1)
		err := s.submitAll(ctx, []Request{req}, results)
		return results[0], wrap("submit", err)
	}
	req.Payload = slices.Clone(req.Payload) // the write may outlast this call
	ctx, cancel := context.WithTimeout(ctx, s.cfg.OpTimeout)
	defer cancel()
	out, err := s.submissions.Do(ctx, req)
	return out.result, wrap("submit", cmp.Or(err, out.err))
}

// SubmitBatch is [Store.Submit] for many requests, and much faster than a loop.
// If one is invalid, none is stored. The results are in the requests' order, and
// are returned with a database error too: a request whose result has an ID was
// stored, and any other may or may not have been.
func (s *Store) SubmitBatch(ctx context.Context, reqs []Request) ([]Result, error) {
	for i, req := range reqs {
		if err := req.Validate(); err != nil {
			return nil, fmt.Errorf("request %d: %w", i, err)
		}
	}
	ctx, _ = db.Join(ctx)
	results := make([]Result, len(reqs))
	for from := 0; from < len(reqs); from += insertChunk {
		to := min(from+insertChunk, len(reqs))
		if err := s.submitAll(ctx, seq.Map(reqs[from:to], Request.withDefaults), results[from:to]); err != nil {
			return results, wrap("submit", err)
		}
	}
	return results, nil
}

// insertChunk is how many requests go into one command.
const insertChunk = 1000

type submitted struct {
	result Result
	err    error
}

// submitConcurrent serves concurrent calls of Submit with one batch. Besides
// saving commands, that keeps a storm from fighting over its one document.
func (s *Store) submitConcurrent(reqs []Request) []submitted {
	results := make([]Result, len(reqs))
	err := s.submitAll(s.db.Lifetime(), reqs, results)
	return seq.Map(results, func(result Result) submitted {
		if result.ID == "" {
			return submitted{err: err}
		}
		return submitted{result: result}
	})
}

// submitAll fills in the result of each request that it stores.
func (s *Store) submitAll(ctx context.Context, reqs []Request, results []Result) error {
	if err := s.requireIndexes(ctx, slices.ContainsFunc(reqs, func(r Request) bool { return r.Fingerprint != "" })); err != nil {
		return err
	}
	bursts := groupIntoBursts(reqs, results)
	// Most of a batch is new, and an insert is the cheapest way to learn which part
	// is not. But a refused insert aborts a transaction, and one burst gains nothing by it.
	optimistic := len(bursts) > 1 && !db.Joined(ctx)
	var fresh, doubtful []burst
	for _, b := range bursts {
		if optimistic || b[0].Fingerprint == "" {
			fresh = append(fresh, b)
		} else {
			doubtful = append(doubtful, b)
		}
	}
	refused, err := s.insert(ctx, fresh)
	if err != nil {
		return err
	}
	doubtful = append(doubtful, refused...)
	if !db.Joined(ctx) {
		return db.ForEachParallel(doubtful, func(_ int, b burst) error { return s.deduplicate(ctx, b) })
	}
	for _, b := range doubtful { // a session takes one command at a time
		if err := s.deduplicate(ctx, b); err != nil {
			return err
		}
	}
	return nil
}

// insert makes a signal of each burst, and returns those whose fingerprint is held.
func (s *Store) insert(ctx context.Context, bursts []burst) (refused []burst, err error) {
	if len(bursts) == 0 {
		return nil, nil
	}
	now, err := s.db.Now(ctx)
	if err != nil {
		return nil, err
	}
	documents := seq.Map(bursts, func(b burst) *document { return s.newDocument(b, b[0], now) })

	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	_, err = s.db.Signals.InsertMany(ctx, documents, options.InsertMany().SetOrdered(false))
	if err != nil && !db.RefusedByIndex(err) {
		return nil, err
	}
	exception, _ := errors.AsType[mongo.BulkWriteException](err)
	for _, e := range exception.WriteErrors {
		refused = append(refused, bursts[e.Index])
		documents[e.Index] = nil
	}
	created := make([]subject, 0, len(documents))
	for i, d := range documents {
		if d != nil {
			s.report(bursts[i], d, d)
			created = append(created, subject{Signal: &d.Signal})
		}
	}
	s.afterTransition(ctx, submitting, created...)
	return refused, nil
}

// newDocument is the signal that b creates if nothing holds its fingerprint. It asks for what first does.
func (s *Store) newDocument(b burst, first occurrence, now time.Time) *document {
	rules, n, id := b.rules(), int64(len(b)), s.db.NewID()
	d := &document{
		Signal:           first.signal(now),
		Lane:             schema.LaneOf(first.Target, first.Fingerprint, id),
		HoldsFingerprint: first.Fingerprint != "",
	}
	d.ID, d.Phase = id, submitting.to
	d.OncePerIncident, d.RunAgain, d.Newest = rules.oncePerIncident, rules.runAgain, rules.any()
	d.Deduplication = Deduplication{OccurrenceCount: n, FirstSeenAt: now, LastSeenAt: now, LastOccurredAt: b.newest()}
	d.Storm = Storm{AggregatedCount: n}
	if len(b) >= s.cfg.StormThreshold {
		d.Storm = Storm{IsStorm: true, StormID: id, AggregatedCount: n, DetectedAt: now}
	}
	return d
}

// report fills in b's results, as if its requests had come one by one. proposed
// is the document that they would have created, and stored the one that counts them.
func (s *Store) report(b burst, proposed, stored *document) {
	created := stored.ID == proposed.ID
	stormPending := stored.Storm.StormID == proposed.ID
	for i, o := range b {
		later := int64(len(b) - 1 - i)
		began := stormPending && stored.Storm.AggregatedCount-later >= int64(s.cfg.StormThreshold)
		stormPending = stormPending && !began
		*o.result = Result{
			ID: stored.ID, Duplicate: !created || i > 0,
			OccurrenceCount: stored.Deduplication.OccurrenceCount - later, BeganStorm: began,
		}
	}
}
