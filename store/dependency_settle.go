package store

import (
	"cmp"
	"context"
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
	// err is trouble with the database, after which nothing more is tried.
	err error
}

// settleBatch serves concurrent calls, so that those of one process do not fight over a join. The first caller takes on all that remains.
func (s *Store) settleBatch(calls [][]db.Address) []settled {
	ctx, results := s.db.Lifetime(), make([]settled, len(calls))
	signals, result := slices.Concat(calls...), &results[0]
	slices.SortFunc(signals, func(a, b db.Address) int { return cmp.Compare(a.ID, b.ID) })
	for page := range slices.Chunk(slices.Compact(signals), settlePage) {
		var sizes map[string]int
		if len(page) > db.MaxBytes/MaxPayloadBytes && result.err == nil {
			sizes, result.err = s.db.Sizes(ctx, page)
		}
		for some := range db.Chunks(page, settlePage, func(a db.Address) int { return sizes[a.ID] }) {
			(&telling{Store: s, signals: some}).run(ctx, result)
		}
	}
	return results
}

// run makes transactions until there is nothing more to tell. A lock stops only what needs the locked signal.
func (t *telling) run(ctx context.Context, result *settled) {
	const mostHoldUps = 5
	for holdUps := 0; result.err == nil && holdUps < mostHoldUps; {
		err := t.db.UnlessHeldUp(ctx, db.Load{Signals: settlePage, Bytes: db.MaxBytes}, func(ctx context.Context) error {
			return t.db.AtomicallyIf(ctx, true, t.tell)
		})
		switch {
		case isLocked(err):
			holdUps++
			result.err = t.goRoundLocks(ctx, result)
		case err != nil:
			result.err = err
		default:
			t.afterCommit(ctx, result)
			if !t.last.more {
				return
			}
			holdUps = 0
		}
	}
	result.left = append(result.left, t.signals...)
}

// goRoundLocks leaves for later those signals of the last try that another's transaction holds.
func (t *telling) goRoundLocks(ctx context.Context, result *settled) error {
	locked, err := t.db.Locked(ctx, slices.Concat(t.signals, t.contended))
	for _, at := range locked {
		t.locked = append(t.locked, at.ID)
		if slices.Contains(t.signals, at) {
			result.left = append(result.left, at)
		}
	}
	t.signals = slices.DeleteFunc(slices.Clone(t.signals), func(at db.Address) bool { return slices.Contains(locked, at) })
	t.contended = nil
	return err
}

// afterCommit runs the after-effects of the last transaction, and notes what remains.
func (t *telling) afterCommit(ctx context.Context, result *settled) {
	t.contended = nil
	for moved, subjects := range t.last.moved {
		t.afterTransitionItself(ctx, moved, subjects)
	}
	result.next, result.left = append(result.next, t.last.unsettled...), append(result.left, t.last.heldUp...)

	back := make([]bool, len(t.last.returning))
	result.err = db.ForEachParallel(t.last.returning, func(i int, d *document) (err error) {
		if back[i], err = t.unlessLocked(t.bringBack)(ctx, d); isLocked(err) {
			return nil
		}
		return err
	})
	for i, d := range t.last.returning {
		if back[i] {
			result.next = append(result.next, d.address())
		} else {
			result.left = append(result.left, d.address())
		}
	}
}
