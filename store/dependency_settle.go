package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/store/internal/db"
)

const (
	// settlePage bounds the dependencies of one transaction, and its edges too.
	settlePage = 1000
	// settlingWait is how long a call waits for its signal's dependents to be told.
	settlingWait = 2 * time.Second
)

// settleSoon tells the dependents of these signals how they stand, at every depth. What takes
// long goes on in the background. Inside a transaction it does nothing, since nothing has happened yet.
func (s *Store) settleSoon(ctx context.Context, signals []db.Address) {
	if len(signals) == 0 || db.Joined(ctx) {
		return
	}
	waiting, done := context.WithTimeout(ctx, settlingWait)
	defer done()
	defer context.AfterFunc(s.db.Lifetime(), done)()
	s.db.GoBackground(func(ctx context.Context) {
		const tries = 5
		for try := 1; ; try++ {
			left, err := s.settle(ctx, signals)
			done()
			if len(left) == 0 {
				return
			}
			if signals = left; try == tries || !pace.Sleep(ctx, pace.Backoff(try, 100*time.Millisecond, 2*time.Second)) {
				s.cfg.Logger.Debug().Err(err).Msg("cannot tell a signal's dependents that it has ended; the distributor will")
				return
			}
		}
	})
	<-waiting.Done()
}

// settle goes from one generation to the next. It returns the signals that are still unsettled, for a lock or an error.
func (s *Store) settle(ctx context.Context, signals []db.Address) (left []db.Address, err error) {
	for len(signals) > 0 {
		result, unanswered := s.settlements.Do(ctx, signals)
		if unanswered != nil {
			return append(left, signals...), unanswered
		}
		signals, left, err = result.next, append(left, result.left...), cmp.Or(err, result.err)
	}
	return left, err
}

// settled is what remains once some signals have told their dependents.
type settled struct {
	// next has the dependents that have news of their own now.
	next []db.Address
	// left has those that could not tell them all.
	left []db.Address
	err  error
}

// settleBatch serves concurrent calls, so that those of one process do not fight over a join. The first caller gets all that remains.
func (s *Store) settleBatch(calls [][]db.Address) []settled {
	ctx, results := s.db.Lifetime(), make([]settled, len(calls))
	signals, seen := slices.Concat(calls...), map[string]bool{}
	signals = slices.DeleteFunc(signals, func(a db.Address) (repeated bool) {
		repeated, seen[a.ID] = seen[a.ID], true
		return repeated
	})
	for page := range slices.Chunk(signals, settlePage) {
		var sizes map[string]int
		if len(page) > db.MaxBytes/MaxPayloadBytes && results[0].err == nil {
			sizes, results[0].err = s.db.Sizes(ctx, page)
		}
		for some := range db.Chunks(page, settlePage, func(a db.Address) int { return sizes[a.ID] }) {
			s.tellAll(ctx, &telling{Store: s, signals: some}, &results[0])
		}
	}
	return results
}

// tellAll runs transactions until t has nothing more to tell. A lock stops only what needs
// the locked signal: the work is halved until that is found.
func (s *Store) tellAll(ctx context.Context, t *telling, result *settled) {
	for t.limit = settlePage; result.err == nil; {
		err := s.db.UnlessHeldUp(ctx, db.Load{Signals: settlePage, Bytes: db.MaxBytes}, func(ctx context.Context) error {
			return s.db.AtomicallyIf(ctx, true, t.tell)
		})
		switch half := len(t.signals) / 2; {
		case err == nil:
			result.next = append(result.next, t.afterCommit(ctx)...)
			result.err = t.bringBackAll(ctx, result)
			if !t.more && len(t.passed) == 0 {
				return
			}
			if !t.more {
				result.left = append(result.left, t.signals...)
				return
			}
		case !isLocked(err) && !isSignalsOwn(err):
			result.err = err
		case half > 0:
			s.tellAll(ctx, &telling{Store: s, signals: t.signals[:half]}, result)
			s.tellAll(ctx, &telling{Store: s, signals: t.signals[half:]}, result)
			return
		case len(t.dependents) > 1:
			t.limit, t.dependents = len(t.dependents)/2, nil
		case len(t.dependents) == 1:
			t.passed, t.limit, t.dependents = append(t.passed, t.dependents[0].ID), settlePage, nil
		default:
			result.left = append(result.left, t.signals...)
			return
		}
	}
	result.left = append(result.left, t.signals...)
}

// bringBackAll sees to the signals that could not tell anything, since they must come back first.
func (t *telling) bringBackAll(ctx context.Context, result *settled) error {
	errs := make([]error, len(t.returning))
	err := db.ForEachParallel(t.returning, func(i int, d *document) error {
		errs[i] = t.db.UnlessHeldUp(ctx, sweepLoad, func(ctx context.Context) error { return t.bringBack(ctx, d) })
		if errors.Is(errs[i], db.ErrHeldUp) {
			return nil
		}
		return errs[i]
	})
	for i, d := range t.returning {
		if errs[i] == nil && err == nil {
			result.next = append(result.next, d.address())
		} else {
			result.left = append(result.left, d.address())
		}
	}
	return err
}
