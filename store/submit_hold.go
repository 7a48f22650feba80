package store

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// An identity is what duplicates have in common.
type identity struct{ queue, target, fingerprint string }

func (s *Signal) identity() identity { return identity{s.Queue, s.Target, s.Fingerprint} }

func (id identity) where(conditions bson.M) bson.M {
	return expr.Merge(conditions, bson.M{
		"queue": id.queue, "lane": schema.LaneOf(id.target, id.fingerprint), "target": id.target, "fingerprint": id.fingerprint,
	})
}

// A place is where a unique index has room for one signal of each identity.
type place struct{ index, mark string }

var (
	holderPlace    = place{schema.Hold, "holds"}
	successorPlace = place{schema.Newest, "successor"}
)

// in matches the one signal of id that is in p.
func (id identity) in(p place) bson.M { return id.where(bson.M{p.mark: true}) }

// loadFrom reads the signal of id that is in p, and returns nil if there is none.
func (s *Store) loadFrom(ctx context.Context, p place, id identity) (*document, error) {
	found, err := s.loadAll(ctx, p.index, id.in(p), withoutPayload().SetLimit(1))
	if len(found) == 0 {
		return nil, err
	}
	return found[0], err
}

// repeatRules are what a signal does about its duplicates, besides counting them.
// A signal takes on those of its duplicates, and never loses one.
type repeatRules struct{ oncePerIncident, runAgain bool }

func (s *Signal) rules() repeatRules { return repeatRules{s.OncePerIncident, s.RunAgain} }

func (r repeatRules) any() bool { return r.oncePerIncident || r.runAgain }

func (r repeatRules) with(other repeatRules) repeatRules {
	return repeatRules{r.oncePerIncident || other.oncePerIncident, r.runAgain || other.runAgain}
}

// fields gives a signal these rules.
func (r repeatRules) fields() bson.M {
	fields := bson.M{}
	if r.oncePerIncident {
		fields["oncePerIncident"] = true
	}
	if r.runAgain {
		fields["runAgain"] = true
	}
	return fields
}

// sameRules adds to conditions that no submission has given d a rule or its first dependent since it was
// read. An ending that missed one would free an incident's fingerprint, or leave another signal waiting.
func (d *document) sameRules(conditions bson.M) bson.M {
	if d.Damage != "" {
		return conditions
	}
	return expr.Merge(conditions, d.holdTerms().matching())
}

// holdTerms decide how long a signal holds its fingerprint, and is kept, once it has ended.
type holdTerms struct {
	repeatRules
	cooldown      time.Duration
	hasDependents bool
}

func (s *Signal) holdTerms() holdTerms {
	return holdTerms{s.rules(), time.Duration(s.Cooldown), s.HasDependents}
}

// matching matches a signal whose terms no submission has changed.
func (t holdTerms) matching() bson.M {
	return bson.M{
		"oncePerIncident": expr.BoolOrMissing(t.oncePerIncident), "runAgain": expr.BoolOrMissing(t.runAgain),
		"hasDependents": expr.BoolOrMissing(t.hasDependents),
	}
}

// after returns how long the hold lasts after an ending in phase, if no repeat comes.
func (t holdTerms) after(phase Phase) (hold time.Duration) {
	if t.oncePerIncident {
		hold = defaults.IncidentHold
	}
	if phase == Completed {
		hold = max(hold, t.cooldown)
	}
	return hold
}

// isNewer is the pipeline test that an incident which began at occurredAt is newer
// than any that the signal stands for.
func isNewer(occurredAt time.Time) bson.M {
	if occurredAt.IsZero() {
		return expr.Literal(false)
	}
	return bson.M{"$gt": bson.A{occurredAt, "$deduplication.lastOccurredAt"}}
}

// holdLapsed tests for a signal that has ended, and whose hold is over. An incident that
// began at occurredAt may cut a cooldown short. It cannot do that to a hold for an incident,
// which passes straight to a successor so that no repeat slips in between.
func holdLapsed(occurredAt time.Time) bson.M {
	after := func(start, milliseconds any) bson.M { return expr.Reached(bson.M{"$add": bson.A{start, milliseconds}}) }
	cooledDown := after("$finishedAt", bson.M{"$divide": bson.A{bson.M{"$ifNull": bson.A{"$cooldown", 0}}, int64(time.Millisecond)}})
	quiet := after(bson.M{"$max": bson.A{"$finishedAt", "$deduplication.lastSeenAt"}}, defaults.IncidentHold.Milliseconds())
	return expr.If("$oncePerIncident",
		expr.And(hasEnded(), quiet, expr.Or(expr.Not(inPhase(Completed)), cooledDown)),
		expr.And(inPhase(Completed), expr.Or(cooledDown, isNewer(occurredAt))))
}

// holdsForNothing tests for a holder that a submission with no newer incident would set aside.
func holdsForNothing() bson.M {
	return expr.Or(holdLapsed(time.Time{}), expr.And(expr.Not("$oncePerIncident"), expr.Or(blockLapsed(), overdue())))
}

// clearLapsedHold frees the fingerprint if what holds it is over: a block, a cooldown, an
// incident's hold, or the time in which to start.
func (s *Store) clearLapsedHold(ctx context.Context, id identity) error {
	found, err := s.loadAll(ctx, schema.Hold, expr.Merge(id.in(holderPlace), bson.M{"$expr": holdsForNothing()}), withoutPayload())
	if len(found) == 0 {
		return err
	}
	switch d := found[0]; {
	case d.Phase == Blocked:
		_, err = s.endBlock(ctx, d)
	case d.Phase.Terminal():
		_, err = s.db.UpdateOne(ctx, d.where(bson.M{"$expr": holdLapsed(time.Time{})}), bson.M{"$set": bson.M{"holds": false}})
	default:
		_, err = s.expire(ctx, d)
	}
	return err
}
