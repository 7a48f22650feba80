package store

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
)

// storeBursts creates a signal for each burst, or counts it in one. It ignores keys.
func (s *Store) storeBursts(ctx context.Context, bursts []burst) error {
	// Most of a batch is new, and an insert is the cheapest way to learn which part
	// is not. But a refused insert aborts a transaction, and one burst gains nothing by it.
	optimistic := len(bursts) > 1 && !db.Joined(ctx)
	var fresh []burst
	var singles []single
	for _, b := range bursts {
		if b[0].Fingerprint == "" || optimistic && b.alike() == len(b) && !s.fingerprintTurns.Taken(b.identity()) {
			fresh = append(fresh, b)
		} else {
			singles = append(singles, single{b, s.deduplicate})
		}
	}
	left, err := s.insert(ctx, fresh)
	if err != nil {
		return err
	}
	singles = append(singles, left...)
	if !db.Joined(ctx) {
		return db.ForEachParallel(singles, func(_ int, one single) error { return s.storeInTurn(ctx, one) })
	}
	for _, one := range singles { // a session takes one command at a time
		if err := one.store(ctx, one.burst); err != nil {
			return err
		}
	}
	return nil
}

// A single is a burst with a fingerprint that needs writes of its own.
type single struct {
	burst burst
	store func(context.Context, burst) error
}

// slowWrite is how long a fingerprint's write may last before the next ones line up behind it.
const slowWrite = 100 * time.Millisecond

// storeInTurn lets writes of one fingerprint overlap until one of them is slow, as it is
// behind a lock. They then go one at a time, so that they wait here and not in the server.
func (s *Store) storeInTurn(ctx context.Context, one single) error {
	defer one.burst.deliver()
	id := one.burst.identity()
	waiting, stop := context.WithTimeout(ctx, s.cfg.OpTimeout)
	defer stop()
	if s.fingerprintTurns.Taken(id) {
		leave, err := s.fingerprintTurns.Take(waiting, id)
		defer leave()
		if err != nil {
			return err
		}
	} else {
		defer time.AfterFunc(slowWrite, func() {
			leave, _ := s.fingerprintTurns.Take(waiting, id)
			context.AfterFunc(waiting, leave)
		}).Stop()
	}
	return one.store(ctx, one.burst)
}

// A draft is a burst, and the signal that it creates if nothing holds its fingerprint.
type draft struct {
	burst burst
	*document
}

func (d draft) hasFingerprint() bool { return d.Fingerprint != "" }

// insert makes a signal of each burst that it can, and returns what is left to do.
func (s *Store) insert(ctx context.Context, bursts []burst) (left []single, err error) {
	if len(bursts) == 0 {
		return nil, nil
	}
	now, err := s.db.Now(ctx)
	if err != nil {
		return nil, err
	}
	drafts := seq.Map(bursts, func(b burst) draft { return draft{b, s.newDocument(b, b[0], now)} })
	var refused []burst
	write := func(ctx context.Context) (err error) {
		refused, err = s.insertDrafts(ctx, drafts)
		return err
	}
	overBy := time.Now().Add(s.cfg.OpTimeout)
	if slices.ContainsFunc(drafts, draft.hasFingerprint) { // only a fingerprint can be locked
		load := db.LoadOf(drafts, func(d draft) int { return len(d.Payload) })
		load.Sent = true
		err = s.db.UnlessHeldUp(ctx, load, write)
	} else {
		err = write(ctx)
	}
	switch {
	case errors.Is(err, db.ErrInterrupted):
		return s.insertApart(ctx, drafts, s.deduplicate)
	case errors.Is(err, db.ErrHeldUp):
		// The insert may yet reach a duplicate, and by then find its fingerprint free. So that
		// must not be counted elsewhere, nor be sent again before the insert's own deadline.
		return s.insertApart(ctx, drafts, func(ctx context.Context, _ burst) error {
			pace.Sleep(ctx, time.Until(overBy))
			return db.ErrHeldUp
		})
	}
	return seq.Map(refused, func(b burst) single { return single{b, s.deduplicate} }), err
}

// insertApart follows an insert that was held up, and has stored any part of drafts. Each
// fingerprint is left to an insert of its own. One that another signal holds then goes to ifHeld.
func (s *Store) insertApart(ctx context.Context, drafts []draft, ifHeld func(context.Context, burst) error) ([]single, error) {
	byFingerprint := seq.GroupBy(drafts, draft.hasFingerprint)
	_, err := s.insertDrafts(ctx, byFingerprint[false])
	return seq.Map(byFingerprint[true], func(d draft) single {
		return single{d.burst, func(ctx context.Context, b burst) error {
			refused, err := s.insertDrafts(ctx, []draft{d})
			if len(refused) == 0 {
				return err
			}
			// A read could find the first insert before a majority has it.
			own, err := s.db.UpdateOne(ctx, d.where(nil), bson.M{"$set": bson.M{"beat": beat()}})
			switch {
			case err != nil:
				return err
			case !own:
				return ifHeld(ctx, b)
			case d.Tickets != nil: // it may be an earlier try's, with only a part of b
				return s.finishTicketed(ctx, b)
			}
			s.reportCreated(ctx, d)
			return nil
		}}
	}), err
}

// insertDrafts is one command. It returns the bursts with fingerprints that a unique index refused.
func (s *Store) insertDrafts(ctx context.Context, drafts []draft) (refused []burst, err error) {
	if len(drafts) == 0 {
		return nil, nil
	}
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	_, err = s.db.Signals.InsertMany(ctx, seq.Map(drafts, func(d draft) *document { return d.document }), options.InsertMany().SetOrdered(false))
	if err != nil && (!db.RefusedByIndex(err) || db.Joined(ctx)) {
		return nil, err
	}
	created := slices.Clone(drafts)
	exception, _ := errors.AsType[mongo.BulkWriteException](err)
	for _, e := range exception.WriteErrors {
		// With no fingerprint only its id can be taken, and then by an earlier try to store the same request.
		if d := drafts[e.Index]; d.hasFingerprint() {
			refused, created[e.Index] = append(refused, d.burst), draft{}
		}
	}
	s.reportCreated(ctx, slices.DeleteFunc(created, func(d draft) bool { return d.document == nil })...)
	return refused, nil
}

func (s *Store) reportCreated(ctx context.Context, drafts ...draft) {
	s.afterTransition(ctx, submitting, seq.Map(drafts, func(d draft) subject { return subject{Signal: &d.Signal} })...)
	for _, d := range drafts {
		s.report(d.burst, d.ID, d.document)
		d.burst.deliver()
	}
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
	if d.NeedsApproval {
		d.waitFor(ForApproval)
	}
	d.Dependencies, d.Conditions, d.HasDependents = first.links.dependencies, first.links.conditions, first.links.hasDependents
	if d.Dependencies.Unfinished > 0 {
		d.waitFor(ForDependencies)
	}
	d.OncePerIncident, d.RunAgain, d.Newest = rules.oncePerIncident, rules.runAgain, rules.any()
	// One with dependencies must not get in ahead of a successor, which may be among them.
	d.Newest = d.Newest || d.HoldsFingerprint && len(first.After) > 0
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
		if o.NeedsApproval && !stored.NeedsApproval { // an earlier try refused it, and counted what came after it
			*o.result = Result{Refusal: errNeedsNoApproval}
		}
	}
}
