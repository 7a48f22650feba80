package store

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A successor is the signal for a newer incident, or for running again. It is Waiting until
// the holder of its fingerprint has ended, and then takes the fingerprint over.
//
// That needs no transaction. A new signal with repeat rules enters two unique indexes: hold,
// and newest, which also has the successor. The holder leaves newest before its successor is
// made, and hold only once that exists. So at every moment one index or the other refuses
// a repeat that would start a run of its own.
//
// No successor is forgotten, because each side writes and then reads. Whoever makes one then
// looks at the holder, and whoever ends a holder with repeat rules then looks for a successor.
// The sweep repairs a crash in between.

// needsSuccessor is the pipeline test that b needs a spin which the holder cannot give it.
func needsSuccessor(b burst) bson.M {
	rules := b.rules()
	// A holder may go back to not having begun. What follows must still come after its successor.
	tooLate := expr.Or(hasBegun(), "$cancelRequested", isTerminal(), superseded())
	// A claim has carried a successor's payload away, so it can no longer take a later one.
	claimedSuccessor := expr.And("$predecessor", inPhase(Processing))
	return expr.If(expr.Or(rules.oncePerIncident, "$oncePerIncident"),
		expr.And(isNewer(b.newest()), tooLate),
		expr.And(expr.Or(rules.runAgain, "$runAgain"), expr.Not(hasEnded()), expr.Or(tooLate, claimedSuccessor)))
}

// superseded is the pipeline test for a holder whose successor has been asked for.
func superseded() bson.M { return bson.M{"$eq": bson.A{"$newest", false}} }

// succeedsFor is the pipeline test that a signal which absorbs b is a successor that b asks for.
func succeedsFor(b burst) bson.M {
	return expr.And("$predecessor", inPhase(Waiting, Pending), expr.Or(expr.Not("$oncePerIncident"), isNewer(b.newest())))
}

// takesPayload leaves out a successor that needs approval, so that what runs is what an operator saw.
func takesPayload(b burst) bson.M { return expr.And(succeedsFor(b), expr.Not("$needsApproval")) }

// offerToSuccessor creates the successor of holder, or counts b in it, or says why not.
func (s *Store) offerToSuccessor(ctx context.Context, b burst, holder *document) (*document, verdict, error) {
	now, err := s.db.Now(ctx)
	if err != nil {
		return nil, absorbed, err
	}
	rules := holder.rules().with(b.rules())
	proposed := s.newDocument(b, b.latest(rules), now)
	proposed.OncePerIncident, proposed.RunAgain = rules.oncePerIncident, rules.runAgain
	proposed.Predecessor = holder.ID
	proposed.waitFor(ForPredecessor)
	proposed.Successor, proposed.HoldsFingerprint, proposed.Newest = true, false, false

	// One that was cancelled keeps its place only to absorb the repeats of its own incident.
	absorbs := expr.Or(inPhase(Waiting), expr.And("$oncePerIncident", expr.Not("$holds"), expr.Not(isNewer(b.newest()))))
	stored, why, err := s.offer(ctx, b, successorPlace, proposed,
		exception{overdue(), pastStartBy, nil},
		exception{expr.Not(absorbs), outOfDate, nil},
	)
	if err == nil && why == outOfDate {
		return stored, why, s.dismiss(ctx, holder, stored)
	}
	if err == nil && why == absorbed && (stored.ID == proposed.ID || holder.ended()) {
		if err := s.handOver(ctx, b.identity()); err != nil {
			if db.Joined(ctx) { // the error has aborted the transaction, and so undone the successor
				return nil, absorbed, err
			}
			s.cfg.Logger.Debug().Err(err).Msg("cannot hand a fingerprint over to its next signal; the distributor will")
		}
	}
	return stored, why, err
}

// dismiss takes a successor that was cancelled out of its place. The holder first takes on
// its incident, so that there is no moment at which a repeat of that would get a run.
func (s *Store) dismiss(ctx context.Context, holder, successor *document) error {
	if successor.OncePerIncident && holder.ID != successor.ID {
		incident := bson.M{"$max": bson.M{"deduplication.lastOccurredAt": successor.incident()}}
		if holds, err := s.db.UpdateOne(ctx, holder.where(bson.M{"holds": true}), incident); !holds {
			return err
		}
	}
	_, err := s.db.UpdateOne(ctx, successor.asRead(), bson.M{"$set": bson.M{"successor": false}})
	return err
}

// handOver gives the fingerprint to its successor, if there is one and the holder has ended.
// Any number of calls may race.
func (s *Store) handOver(ctx context.Context, id identity) error {
	for range maxRounds {
		// In this order, a holder that is still there to be written to has not handed over to this successor.
		holder, err := s.loadFrom(ctx, holderPlace, id)
		if err != nil {
			return err
		}
		successor, err := s.loadFrom(ctx, successorPlace, id)
		if successor == nil {
			return err
		}
		done, err := s.handOverStep(ctx, holder, successor)
		if done || err != nil {
			return err
		}
	}
	return errKeepsChanging
}

// handOverStep makes one write at most. The holder is nil if there is none.
func (s *Store) handOverStep(ctx context.Context, holder, successor *document) (done bool, err error) {
	switch {
	case successor.Phase.Terminal() && !successor.OncePerIncident: // cancelled, with no incident to hold
		return s.db.UpdateOne(ctx, successor.asRead(), bson.M{"$set": bson.M{"successor": false}})
	case holder == nil, holder.ID == successor.ID:
		return s.takeOver(ctx, successor)
	case !holder.ended() && holder.rules().any():
		return true, nil
	case !holder.ended(): // a request with no rules took the fingerprint while it was free
		return s.db.UpdateOne(ctx, holder.asRead(), bson.M{"$set": successor.rules().fields()})
	case !holder.OncePerIncident || !successor.OncePerIncident || successor.incident().After(holder.incident()):
		_, err = s.db.UpdateOne(ctx, holder.asRead(), bson.M{"$set": bson.M{"holds": false}})
		return false, err
	}
	// The holder has stood for the same incident, or for a newer one.
	return s.dropRedundant(ctx, successor, holder.incident())
}

// incident is when the newest incident that d stands for began.
func (d *document) incident() time.Time { return d.Deduplication.LastOccurredAt }

// asRead matches d for as long as it stands where it did.
func (d *document) asRead() bson.M {
	if d.Damage != "" {
		return d.where(nil)
	}
	return d.where(d.sameRules(bson.M{"phase": d.Phase, "fence": d.Fence}))
}

// takeOver gives a free fingerprint to its successor.
func (s *Store) takeOver(ctx context.Context, d *document) (written bool, err error) {
	still, fields := bson.M{"successor": true}, bson.M{"holds": true, "newest": true, "successor": false}
	if d.Phase == Waiting {
		t := mustAllow(eventHandOver, Waiting, d.phaseWithout(ForPredecessor))
		conditions, operators := t.freeing(ForPredecessor)
		fields["parked"] = false
		written, err = s.applyTransition(ctx, t, d, expr.Merge(still, conditions), t.update(fields, operators))
	} else { // it was cancelled, and now holds the fingerprint against repeats, its predecessor's too
		now, update := s.db.At(time.Now()), bson.M{"$set": fields}
		if d.Phase.Terminal() {
			later := bson.M{"deduplication.lastSeenAt": now}
			if !d.isKeptBySweep() { // which allows for the hold itself
				later["expireAt"] = now.Add(defaults.IncidentHold)
			}
			update["$max"] = later
		}
		written, err = s.db.UpdateOne(ctx, expr.Merge(d.asRead(), still), update)
	}
	switch {
	case db.RefusedByIndex(err) && db.Joined(ctx):
		return false, db.Transient(err)
	case db.RefusedByIndex(err):
		return false, nil
	}
	return written, err
}

// dropRedundant takes away a successor whose incident is no newer than one that has had its run.
func (s *Store) dropRedundant(ctx context.Context, d *document, ran time.Time) (written bool, err error) {
	stale, leave := bson.M{"successor": true, "deduplication.lastOccurredAt": bson.M{"$lte": ran}}, bson.M{"successor": false}
	if d.Phase != Waiting {
		return s.db.UpdateOne(ctx, d.where(stale), bson.M{"$set": leave})
	}
	_, err = s.cancelUnbegun(ctx, eventHandOver, CancelRedundant, d, stale)
	return false, err
}
