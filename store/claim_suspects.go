package store

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/dispatch"
)

// A Suspicion says how likely a signal is to be what killed its worker. Nobody knows which of
// a dead worker's signals did, so they are kept apart before they can all run out of attempts.
type Suspicion string

const (
	// SuspicionLow follows one reclaim. Most workers die of something else, and their
	// signals must not then run one at a time.
	SuspicionLow Suspicion = "low"
	// SuspicionHigh follows two reclaims in a row, or one that leaves a last attempt. No
	// worker is given such a signal together with any other that is under suspicion.
	SuspicionHigh Suspicion = "high"
)

// suspicionAfter returns the signal's suspicion once e has ended its claim.
func (e ending) suspicionAfter(signal *Signal) Suspicion {
	switch {
	case e.outcome == OutcomeFailed, e.outcome == OutcomeSnoozed: // its worker has outlived it
		return ""
	case e.outcome == OutcomeReleased, !e.spun(signal):
		return signal.Suspicion
	case signal.Suspicion != "", signal.Attempt+1 == signal.MaxAttempts && !signal.AtMostOnce:
		return SuspicionHigh
	}
	return SuspicionLow
}

// suspects decides which signals under suspicion one call may claim for its worker.
// It costs nothing until a pick meets one.
type suspects struct {
	// met says that a pick has stopped at one, and known that held has been read since.
	met, known bool
	// held is the highest suspicion among the worker's claims.
	held Suspicion
}

func (s *suspects) admit(c dispatch.Candidate) dispatch.Admission {
	switch suspicion := Suspicion(c.Suspicion); {
	case suspicion == "":
		return dispatch.Take
	case !s.known:
		s.met = true
		return dispatch.Stop
	case s.held == "", s.held == SuspicionLow && suspicion == SuspicionLow:
		s.held = suspicion
		return dispatch.Take
	}
	return dispatch.Pass
}

// admissible matches the signals that admit may still take, and is nil if that is all.
func (s *suspects) admissible() bson.M {
	switch s.held {
	case "":
		return nil
	case SuspicionLow:
		return bson.M{"suspicion": bson.M{"$in": bson.A{nil, SuspicionLow}}}
	}
	return bson.M{"suspicion": nil}
}

// learnSuspects reads what the worker holds. Until leave, no other call of this store claims a suspect for
// it. If it cannot tell, as when a shard is down, it bars them all, so that other signals are still claimed.
func (s *Store) learnSuspects(ctx context.Context, worker string) (_ suspects, leave func()) {
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	var held []bson.Raw
	leave, err := s.suspectTurns.Take(ctx, worker)
	if err == nil {
		err = s.db.UnlessHeldUp(ctx, db.Load{}, func(ctx context.Context) (err error) {
			held, err = s.db.ReadAll(ctx, schema.Suspects, bson.M{"claimedBy": worker, "phase": Processing, "suspicion": bson.M{"$gt": ""}},
				db.Project("suspicion").SetSort(schema.Keys("suspicion")).SetLimit(1)) // "high" sorts first
			return err
		})
	}
	learned := suspects{known: true}
	switch {
	case err != nil:
		s.cfg.Logger.Debug().Err(err).Msg("cannot look for a worker's reclaimed signals, so it is given none")
		learned.held = SuspicionHigh
	case len(held) > 0:
		learned.held = Suspicion(db.StringAt(held[0], "suspicion"))
	}
	return learned, leave
}
