package store

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// needsFingerprint reports whether d has given up a fingerprint that it must hold to spin.
func (d *document) needsFingerprint() bool { return d.Fingerprint != "" && !d.HoldsFingerprint }

// skipTwins skips the moves that the unique index of fingerprints would refuse, and returns the
// rest. That is how a dry run foresees the refusals, and it keeps them from breaking up a batch.
func (x *execution) skipTwins(ctx context.Context, moves []move) (rest []move, err error) {
	if !x.op.reruns {
		return moves, nil
	}
	var needed []identity
	for _, m := range moves {
		if m.needsFingerprint() {
			needed = append(needed, m.identity())
		}
	}
	holders, err := x.store.holdersOf(ctx, needed)
	if err != nil && x.DryRun {
		return nil, err
	}
	if err != nil { // one damaged holder can fail the read
		x.store.cfg.Logger.Debug().Err(err).Msg("cannot look for twins; the unique index will refuse them")
	}
	for _, m := range moves {
		h, taken := holders[m.identity()]
		if taken && !h.lapsed && h.id != m.ID && m.needsFingerprint() {
			_ = x.skip(refusalOf(ErrActiveTwin), 1) // it is a refusal
			continue
		}
		m.alone = taken // a hold that has lapsed must be cleared first
		rest = append(rest, m)
	}
	return rest, nil
}

// A holder is the signal that has a fingerprint.
type holder struct {
	id string
	// lapsed says that it holds the fingerprint for nothing.
	lapsed bool
}

// holdersOf reads the holders of identities in one command. It may find others too.
func (s *Store) holdersOf(ctx context.Context, identities []identity) (map[identity]holder, error) {
	if len(identities) == 0 {
		return nil, nil
	}
	// The server plans each branch apart, so a branch for each identity would be slow. With
	// only one for all, it would look for every fingerprint in every lane.
	var branches []bson.M
	laneOf := func(id identity) db.Address {
		return db.Address{Queue: id.queue, Lane: schema.LaneOf(id.target, id.fingerprint)}
	}
	for at, some := range seq.GroupBy(identities, laneOf) {
		branches = append(branches, bson.M{
			"queue": at.Queue, "lane": at.Lane, holderPlace.mark: true,
			"target":      expr.In(seq.Map(some, func(id identity) string { return id.target })),
			"fingerprint": expr.In(seq.Map(some, func(id identity) string { return id.fingerprint })),
		})
	}
	projection := bson.M{"queue": 1, "target": 1, "fingerprint": 1, "lapsed": holdsForNothing()}
	found, err := s.db.ReadAll(ctx, holderPlace.index, bson.M{"$or": branches, holderPlace.mark: true}, options.Find().SetProjection(projection))
	holders := make(map[identity]holder, len(found))
	for _, raw := range found {
		id := identity{db.StringAt(raw, "queue"), db.StringAt(raw, "target"), db.StringAt(raw, "fingerprint")}
		holders[id] = holder{db.StringAt(raw, "_id"), raw.Lookup("lapsed").Boolean()}
	}
	return holders, err
}
