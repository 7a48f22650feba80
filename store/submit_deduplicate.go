package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// deduplicate counts b in the signal that holds its fingerprint or in that one's successor, or creates either.
func (s *Store) deduplicate(ctx context.Context, b burst) error {
	// A cooldown absorbs replays but not a new incident, so until the signal with the
	// fingerprint is known to be active, a newer occurrence is written apart from older ones.
	for active, rounds := false, 0; len(b) > 0; rounds++ {
		n := slices.IndexFunc(b, func(o occurrence) bool { return o.OccurredAt.After(b[0].OccurredAt) })
		if active || n < 0 {
			n = len(b)
		}
		n = b[:n].alike()
		stored, err := s.place(ctx, b[:n])
		switch {
		case errors.Is(err, ErrActiveTwin):
			b[:n].refuse(err)
			b, rounds = b[n:], 0
		case db.RefusedByIndex(err): // a racer came first, or a successor is about to take the fingerprint
			if err := s.afterLostRace(ctx, b); err != nil {
				return err
			}
			if db.Joined(ctx) {
				return db.Transient(err)
			}
		case err != nil:
			return err
		case stored != nil:
			b, active, rounds = b[n:], stored.Phase != Completed, 0
		}
		if rounds == maxRounds {
			return errKeepsChanging
		}
	}
	return nil
}

// errNeedsNoApproval refuses a request that would be counted in work which goes ahead without the approval that it asks for.
var errNeedsNoApproval = fmt.Errorf("%w, and that one needed no approval", ErrActiveTwin)

// errOtherDependencies is the same for work that does not wait for what the request names.
var errOtherDependencies = fmt.Errorf("%w, and that one has other dependencies", ErrActiveTwin)

// afterLostRace finishes a hand-over that may be in the way of b. The race has
// aborted the caller's transaction, if there is one, so this is no part of it.
func (s *Store) afterLostRace(ctx context.Context, b burst) error {
	if !b.rules().any() && len(b[0].After) == 0 {
		return nil
	}
	return s.handOver(db.WithoutSession(ctx), b.identity())
}

// place returns the signal that it stored b in, or nil if it only cleared the way for another try.
func (s *Store) place(ctx context.Context, b burst) (*document, error) {
	holder, why, err := s.offerToHolder(ctx, b)
	if err == nil && why == wantsSuccessor {
		var successor *document
		successor, why, err = s.offerToSuccessor(ctx, b, holder)
		if err == nil && why == absorbed {
			return successor, nil
		}
		holder = successor
	}
	switch {
	case err != nil:
		return nil, err
	case why == absorbed:
		return holder, nil
	case why == needsNoApproval:
		err = errNeedsNoApproval
	case why == otherDependencies:
		err = errOtherDependencies
	case why == blockOver:
		_, err = s.endBlock(ctx, holder)
	case why == pastStartBy:
		_, err = s.expire(ctx, holder)
	}
	return nil, err
}

// A verdict is what became of a burst that was offered to a signal.
type verdict string

const (
	// absorbed means that the burst is stored. With any other verdict it is not.
	absorbed verdict = ""
	// steppedAside means that the signal has given up the fingerprint.
	steppedAside verdict = "stepped aside"
	// outOfDate means that the signal is a cancelled successor, and must make way for another.
	outOfDate verdict = "out of date"
	// blockOver and pastStartBy mean that the signal is due to end.
	blockOver   verdict = "block is over"
	pastStartBy verdict = "past startBy"
	// needsNoApproval means that the burst needs approval, and the signal did not.
	needsNoApproval verdict = "needs no approval"
	// otherDependencies means that the burst has dependencies, and the signal does not have the same.
	otherDependencies verdict = "has other dependencies"
	// storedBefore means that another try of the same Batch has stored the burst there.
	storedBefore verdict = "stored before"
	// wantsSuccessor means that the burst needs a spin which this signal cannot give it.
	wantsSuccessor verdict = "wants a successor"
)

// An exception is a case in which a signal does not absorb a burst.
type exception struct {
	when bson.M
	why  verdict
	set  bson.M
}

// offerToHolder creates the signal that holds the fingerprint, or counts b in it, or says why not.
func (s *Store) offerToHolder(ctx context.Context, b burst) (*document, verdict, error) {
	now, err := s.db.Now(ctx)
	if err != nil {
		return nil, absorbed, err
	}
	rules := b.rules().fields()
	if b[0].NeedsApproval || len(b[0].After) > 0 { // a successor that is already there may refuse b, which must then change nothing
		for field := range rules {
			rules[field] = expr.If(superseded(), "$"+field, true)
		}
	}
	return s.offer(ctx, b, holderPlace, s.newDocument(b, b[0], now),
		exception{blockLapsed(), blockOver, nil},
		exception{overdue(), pastStartBy, nil},
		exception{holdLapsed(b.newest()), steppedAside, bson.M{"holds": false}},
		exception{needsSuccessor(b), wantsSuccessor, expr.Merge(rules, bson.M{"newest": false})},
	)
}

// offer is one write. It stores proposed if the place is empty. Otherwise it applies the first
// exception that holds, or else counts b in the signal that is there. It returns that signal.
func (s *Store) offer(ctx context.Context, b burst, p place, proposed *document, exceptions ...exception) (*document, verdict, error) {
	branches := []bson.M{{"case": expr.IsA("$phase", "missing"), "then": expr.Literal(proposed)}}
	if proposed.Tickets != nil {
		exceptions = slices.Insert(exceptions, 0, exception{hasStored(b), storedBefore, nil})
	}
	if proposed.NeedsApproval {
		exceptions = append(exceptions, exception{expr.Not("$needsApproval"), needsNoApproval, nil})
	}
	if proposed.Conditions != "" {
		exceptions = append(exceptions, exception{bson.M{"$ne": bson.A{"$conditions", proposed.Conditions}}, otherDependencies, nil})
	}
	write := s.db.NewID() // tells this write's verdict from an earlier one's
	for _, e := range exceptions {
		mark := bson.M{"passedOver": expr.Literal(write + string(e.why))}
		branches = append(branches, bson.M{"case": e.when, "then": expr.Amend("$$ROOT", expr.Merge(e.set, mark))})
	}
	update := []bson.M{{"$replaceWith": bson.M{"$switch": bson.M{
		"branches": branches, "default": expr.Amend("$$ROOT", s.occurrences(b, proposed)),
	}}}}

	command, done := s.db.WithDeadline(ctx)
	defer done()
	raw, err := s.db.Signals.FindOneAndUpdate(command, b.identity().in(p), update, options.FindOneAndUpdate().
		SetUpsert(true).SetHint(p.index).SetReturnDocument(options.After).SetProjection(bulkyFields)).Raw()
	if err != nil {
		return nil, absorbed, err
	}
	stored := decode(raw)
	if why, passedOver := strings.CutPrefix(stored.PassedOver, write); passedOver && verdict(why) != storedBefore {
		return stored, verdict(why), nil
	}
	s.report(b, proposed.ID, stored)
	if stored.ID == proposed.ID {
		s.afterTransition(ctx, transition{eventSubmit, unborn, stored.Phase}, subject{Signal: &stored.Signal})
	}
	return stored, absorbed, nil
}

// occurrences returns the only fields that duplicates change. A storm that they begin gets the id of proposed.
func (s *Store) occurrences(b burst, proposed *document) bson.M {
	seen := bson.M{
		"occurrenceCount": bson.M{"$add": bson.A{"$deduplication.occurrenceCount", int64(len(b))}},
		"lastSeenAt":      bson.M{"$max": bson.A{"$deduplication.lastSeenAt", "$$NOW"}},
	}
	if newest := b.newest(); !newest.IsZero() {
		seen["lastOccurredAt"] = bson.M{"$max": bson.A{"$deduplication.lastOccurredAt", newest}}
	}
	afterQuiet := bson.M{"$lte": bson.A{"$deduplication.lastSeenAt", expr.FromNow(-s.cfg.StormQuiet)}}
	size := bson.M{"$add": bson.A{expr.If(afterQuiet, 0, "$storm.aggregatedCount"), int64(len(b))}}
	begins := expr.And(expr.Not("$storm.isStorm"), bson.M{"$gte": bson.A{size, s.cfg.StormThreshold}})
	rules := proposed.rules()
	holdsIncident := expr.And(expr.Or(rules.oncePerIncident, "$oncePerIncident"), "$expireAt")

	fields := expr.Merge(rules.fields(), bson.M{
		"deduplication": expr.Amend("$deduplication", seen),
		"storm": expr.Amend("$storm", expr.If(begins,
			bson.M{"aggregatedCount": size, "isStorm": true, "stormId": expr.Literal(proposed.ID), "detectedAt": "$$NOW"},
			bson.M{"aggregatedCount": size},
		)),
		"expireAt": expr.If(holdsIncident, bson.M{"$max": bson.A{"$expireAt", expr.FromNow(defaults.IncidentHold)}}, "$expireAt"),
	})
	if proposed.Tickets != nil {
		fields["tickets"] = withTicket(proposed.Tickets[0])
	}
	if rules.any() {
		latest := b.latest(rules).signal(proposed.CreatedAt)
		fields["payload"] = expr.If(takesPayload(b), expr.Literal([]byte(latest.Payload)), "$payload")
		fields["kind"] = expr.If(takesPayload(b), expr.Literal(latest.Kind), "$kind")
		fields["labels"] = expr.If(takesPayload(b), expr.Literal(latest.Labels), "$labels")
		// A signal that now stands for a later request must not expire sooner than that would.
		standsFor := expr.Or(succeedsFor(b), expr.And(expr.Or(rules.oncePerIncident, "$oncePerIncident"), isNewer(b.newest())))
		later := bson.M{"$literal": nil}
		if !latest.StartBy.IsZero() {
			later = bson.M{"$max": bson.A{"$startBy", latest.StartBy}}
		}
		fields["startBy"] = expr.If(expr.And("$startBy", standsFor), later, "$startBy")
	}
	return fields
}
