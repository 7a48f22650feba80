package store

import (
	"cmp"
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Resolve says that the incident which req describes is over, and cancels its signal unless
// a spin of that has begun. It returns the signal's id, or "" if it cancelled none.
//
// It goes by the Queue, Target, Fingerprint and OccurredAt of req. It spares a signal that
// also stands for an incident newer than OccurredAt, if that is set.
func (s *Store) Resolve(ctx context.Context, req Request) (id string, err error) {
	if err := cmp.Or(checkRequiredName("fingerprint", req.Fingerprint), req.Validate()); err != nil {
		return "", err
	}
	id, err = s.resolve(ctx, req.withDefaults())
	return id, wrap("resolve", err)
}

func (s *Store) resolve(ctx context.Context, req Request) (id string, err error) {
	// An earlier try may have cancelled it for no majority yet. This write matches nothing, and waits for that.
	// Unlike a probe it is to one lane, so it needs no transaction, and the driver repeats it after an election.
	incident := identity{req.Queue, req.Target, req.Fingerprint}
	if _, err := s.db.UpdateOne(ctx, incident.where(bson.M{"_id": bson.MinKey{}}), bson.M{"$set": bson.M{"beat": beat()}}); err != nil {
		return "", err
	}
	notNewer := bson.M{}
	if !req.OccurredAt.IsZero() {
		notNewer["deduplication.lastOccurredAt"] = bson.M{"$not": bson.M{"$gt": req.OccurredAt}}
	}
	// The successor comes first, so that one which takes the fingerprint meanwhile is not missed.
	for _, p := range []place{successorPlace, holderPlace} {
		for written := false; !written; {
			d, err := s.loadFrom(ctx, p, incident)
			if err != nil {
				return id, err
			}
			if d == nil || d.Damage != "" || d.begun() || d.Phase.Terminal() || d.Phase == Blocked ||
				!req.OccurredAt.IsZero() && d.incident().After(req.OccurredAt) {
				break
			}
			written, err = s.cancelUnbegun(ctx, eventResolve, CancelResolved, d, notNewer)
			if err != nil {
				return id, err
			}
			if written {
				id = cmp.Or(id, d.ID)
			}
		}
	}
	return id, nil
}
