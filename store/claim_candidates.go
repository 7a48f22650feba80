package store

import (
	"context"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/dispatch"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// decodeCandidates sets aside the signals that must not be claimed: the damaged, on which
// a claim's write could fail; the overdue; and those that still wait for something.
func (s *Store) decodeCandidates(ctx context.Context, raws []bson.Raw) (candidates []dispatch.Candidate, err error) {
	now, scratch := s.db.At(time.Now()), new(document)
	candidates = make([]dispatch.Candidate, 0, len(raws))
	var overdue []dispatch.Candidate
	for _, raw := range raws {
		switch d := decodeInto(scratch, raw); {
		case err != nil:
			return nil, err
		case d.Damage != "":
			err = s.quarantine(ctx, d, Pending, nil)
		case d.revivedTooSoon():
			err = s.holdBack(ctx, d.address())
		case d.canExpire() && !d.StartBy.After(now):
			overdue = append(overdue, d.candidate(raw))
		default:
			candidates = append(candidates, d.candidate(raw))
		}
	}
	if len(overdue) > 0 && err == nil {
		err = s.expireSome(ctx, overdue[0].Queue, now)
	}
	if errors.Is(err, db.ErrHeldUp) {
		// A claim finds out which is locked, and goes round it. One that it wins expires as it is acknowledged.
		return append(candidates, overdue...), nil
	}
	return candidates, err
}

// candidate is given what d was decoded from.
func (d *document) candidate(raw bson.Raw) dispatch.Candidate {
	bytes, _ := raw.Lookup(dispatch.SizeField).AsInt64OK()
	return dispatch.Candidate{
		Address: d.address(), Place: dispatch.Place{Priority: d.Priority, RunAt: d.RunAt},
		Target: d.Target, Kind: d.Kind, Group: d.Group, Bytes: int(bytes), Suspicion: string(d.Suspicion),
		NeedsAcknowledgement: d.AtMostOnce || d.Attempt+1 >= d.MaxAttempts || d.canExpire(), Attempt: d.Attempt,
	}
}

// expireSome cancels a page of a queue's overdue signals, so that a claim can get past them.
func (s *Store) expireSome(ctx context.Context, queue string, now time.Time) error {
	const most = 256
	page, _, err := s.db.ReadPage(ctx, schema.StartBy, expr.Merge(overdueAt(now), bson.M{"queue": queue}), withoutPayload().SetLimit(most))
	if err != nil {
		return err
	}
	return db.ForEachParallel(page, func(_ int, raw bson.Raw) error {
		_, err := s.unlessLocked(s.expire)(ctx, decode(raw))
		return err
	})
}
