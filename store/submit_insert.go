package store

import (
	"context"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
)

// storeBursts creates a signal for each burst, or counts it in one. It ignores keys.
func (s *Store) storeBursts(ctx context.Context, bursts []burst) error {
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
	if err != nil && (!db.RefusedByIndex(err) || db.Joined(ctx)) {
		return nil, err
	}
	exception, _ := errors.AsType[mongo.BulkWriteException](err)
	for _, e := range exception.WriteErrors {
		// With no fingerprint only its id can be taken, and then by an earlier try of its own Batch.
		if bursts[e.Index][0].Fingerprint != "" {
			refused = append(refused, bursts[e.Index])
			documents[e.Index] = nil
		}
	}
	created := make([]subject, 0, len(documents))
	for i, d := range documents {
		if d != nil {
			s.report(bursts[i], d.ID, d)
			created = append(created, subject{Signal: &d.Signal})
		}
	}
	s.afterTransition(ctx, submitting, created...)
	return refused, nil
}

// newDocument is the signal that b creates if nothing holds its fingerprint. It asks for what first does.
func (s *Store) newDocument(b burst, first occurrence, now time.Time) *document {
	rules, n, id := b.rules(), int64(len(b)), b[0].ticket.id
	if id == "" {
		id = s.db.NewID()
	} else {
		now = b[0].ticket.at
	}
	d := &document{
		Signal:           first.signal(now),
		Lane:             schema.LaneOf(first.Target, first.Fingerprint, id),
		HoldsFingerprint: first.Fingerprint != "",
	}
	d.ID, d.Phase, d.Tickets = id, submitting.to, b.mark()
	d.OncePerIncident, d.RunAgain, d.Newest = rules.oncePerIncident, rules.runAgain, rules.any()
	d.Deduplication = Deduplication{OccurrenceCount: n, FirstSeenAt: now, LastSeenAt: now, LastOccurredAt: b.newest()}
	d.Storm = Storm{AggregatedCount: n}
	if len(b) >= s.cfg.StormThreshold {
		d.Storm = Storm{IsStorm: true, StormID: id, AggregatedCount: n, DetectedAt: now}
	}
	return d
}

// report fills in b's results, as if its requests had come one by one. proposedID
// is that of the signal which they would have created, and stored is the one that counts them.
func (s *Store) report(b burst, proposedID string, stored *document) {
	created := stored.ID == proposedID
	stormPending := stored.Storm.StormID == proposedID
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
