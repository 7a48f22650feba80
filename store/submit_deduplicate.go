package store

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// An identity is what duplicates have in common.
type identity struct{ queue, target, fingerprint string }

func (s *Signal) identity() identity { return identity{s.Queue, s.Target, s.Fingerprint} }

// fingerprintHolder matches the one signal that holds the fingerprint.
func (id identity) fingerprintHolder() bson.M {
	return bson.M{
		"queue": id.queue, "lane": schema.LaneOf(id.target, id.fingerprint),
		"target": id.target, "fingerprint": id.fingerprint, "holds": true,
	}
}

// deduplicate counts b in the signal that holds its fingerprint, or creates one.
func (s *Store) deduplicate(ctx context.Context, b burst) error {
	// A cooldown absorbs replays but not a new incident, so until the signal with the
	// fingerprint is known to be active, a newer occurrence is written apart from older ones.
	for active := false; len(b) > 0; {
		n := slices.IndexFunc(b, func(o occurrence) bool { return o.OccurredAt.After(b[0].OccurredAt) })
		if active || n < 0 {
			n = len(b)
		}
		stored, err := s.upsert(ctx, b[:n])
		switch {
		case db.RefusedByIndex(err) && db.Joined(ctx):
			return db.Transient(err)
		case db.RefusedByIndex(err): // a racer created it; the next round finds it
		case err != nil:
			return err
		case stored.HoldsFingerprint:
			b, active = b[n:], stored.Phase != Completed
		}
	}
	return nil
}

// upsert does one of three things in one write: it creates the signal, counts b in
// the signal that holds the fingerprint, or frees a fingerprint whose block or cooldown
// is over. It returns the signal that it wrote. In the last case it has not stored b.
func (s *Store) upsert(ctx context.Context, b burst) (*document, error) {
	now, err := s.db.Now(ctx)
	if err != nil {
		return nil, err
	}
	proposed := s.newDocument(b, now)
	update := []bson.M{{"$replaceWith": bson.M{"$switch": bson.M{
		"branches": []bson.M{
			{"case": bson.M{"$eq": bson.A{bson.M{"$type": "$phase"}, "missing"}}, "then": expr.Literal(proposed)},
			{"case": blockLapsed(), "then": expr.Amend("$$ROOT", s.unblockedFields())},
			{"case": cooldownLapsed(b.newest()), "then": expr.Amend("$$ROOT", bson.M{"holds": false})},
		},
		"default": expr.Amend("$$ROOT", s.occurrences(b, proposed.ID)),
	}}}}

	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	raw, err := s.db.Signals.FindOneAndUpdate(ctx, proposed.identity().fingerprintHolder(), update, options.FindOneAndUpdate().
		SetUpsert(true).SetHint(schema.Hold).SetReturnDocument(options.After).SetProjection(bson.M{"payload": 0})).Raw()
	if err != nil {
		return nil, err
	}
	stored := decode(raw)
	if !stored.HoldsFingerprint {
		s.afterHoldLapsed(ctx, stored)
		return stored, nil
	}
	s.report(b, proposed, stored)
	if stored.ID == proposed.ID {
		s.afterTransition(ctx, submitting, subject{Signal: &stored.Signal})
	}
	return stored, nil
}

// afterHoldLapsed follows a write that found the block or the cooldown of d to be over.
func (s *Store) afterHoldLapsed(ctx context.Context, d *document) {
	if d.Phase == unblocking.to { // the end of a cooldown changes no phase
		s.afterTransition(ctx, unblocking, subject{Signal: &d.Signal})
	}
}

// cooldownLapsed tests for a success whose cooldown is over, or is cut short by
// an incident that began at occurredAt.
func cooldownLapsed(occurredAt time.Time) bson.M {
	cooldownMs := bson.M{"$divide": bson.A{bson.M{"$ifNull": bson.A{"$cooldown", 0}}, int64(time.Millisecond)}}
	reasons := bson.A{expr.Reached(bson.M{"$add": bson.A{"$finishedAt", cooldownMs}})}
	if !occurredAt.IsZero() {
		reasons = append(reasons, bson.M{"$gt": bson.A{occurredAt, "$deduplication.lastOccurredAt"}})
	}
	return bson.M{"$and": bson.A{bson.M{"$eq": bson.A{"$phase", Completed}}, bson.M{"$or": reasons}}}
}

// occurrences returns the only fields that duplicates change. A storm that they begin gets stormID.
func (s *Store) occurrences(b burst, stormID string) bson.M {
	seen := bson.M{
		"occurrenceCount": bson.M{"$add": bson.A{"$deduplication.occurrenceCount", int64(len(b))}},
		"lastSeenAt":      bson.M{"$max": bson.A{"$deduplication.lastSeenAt", "$$NOW"}},
	}
	if newest := b.newest(); !newest.IsZero() {
		seen["lastOccurredAt"] = bson.M{"$max": bson.A{"$deduplication.lastOccurredAt", newest}}
	}
	afterQuiet := bson.M{"$lte": bson.A{"$deduplication.lastSeenAt", expr.FromNow(-s.cfg.StormQuiet)}}
	size := bson.M{"$add": bson.A{bson.M{"$cond": bson.A{afterQuiet, 0, "$storm.aggregatedCount"}}, int64(len(b))}}
	begins := bson.M{"$and": bson.A{bson.M{"$not": "$storm.isStorm"}, bson.M{"$gte": bson.A{size, s.cfg.StormThreshold}}}}
	return bson.M{
		"deduplication": expr.Amend("$deduplication", seen),
		"storm": expr.Amend("$storm", bson.M{"$cond": bson.A{
			begins,
			bson.M{"aggregatedCount": size, "isStorm": true, "stormId": expr.Literal(stormID), "detectedAt": "$$NOW"},
			bson.M{"aggregatedCount": size},
		}}),
	}
}

// clearLapsedHold frees the fingerprint if the block or the cooldown that holds it is over.
func (s *Store) clearLapsedHold(ctx context.Context, id identity) error {
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	raw, err := s.db.Signals.FindOneAndUpdate(ctx,
		expr.Merge(id.fingerprintHolder(), bson.M{"$expr": holdLapsed()}),
		[]bson.M{{"$replaceWith": expr.Amend("$$ROOT", bson.M{"$cond": bson.A{blockLapsed(), s.unblockedFields(), bson.M{"holds": false}}})}},
		options.FindOneAndUpdate().SetHint(schema.Hold).SetReturnDocument(options.After).SetProjection(bson.M{"payload": 0})).Raw()
	if errors.Is(err, mongo.ErrNoDocuments) {
		return nil
	}
	if err == nil {
		s.afterHoldLapsed(ctx, decode(raw))
	}
	return err
}

func holdLapsed() bson.M { return bson.M{"$or": bson.A{blockLapsed(), cooldownLapsed(time.Time{})}} }
