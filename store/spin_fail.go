package store

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/signal-spindle/spindle/internal/seq"
)

// A Failure is how a spin went wrong.
type Failure struct {
	// Error is kept in the signal's history, cut to 4 KiB.
	Error string
	// Permanent forbids a retry.
	Permanent bool
	// RetryAfter, if above zero, replaces the backoff.
	RetryAfter time.Duration
	// Unknown says that the spin was cut short, and may have had its effect. An
	// at-most-once signal then goes to review.
	Unknown bool
}

// Fail ends an acknowledged claim with a failure, and returns the phase that the
// signal entered: Pending if it will be retried. It returns [ErrClaimLost] to a
// former owner, and the same phase when it is repeated.
func (s *Store) Fail(ctx context.Context, c *Claim, failure Failure) (Phase, error) {
	if err := checkSpan("retryAfter", failure.RetryAfter); err != nil {
		return "", err
	}
	phase, err := s.failOrRelease(ctx, c, failing(failure))
	return phase, wrap("record a failure", err)
}

// Release gives a claim back at no cost in attempts, and is otherwise like
// [Store.Fail]. The reason is kept in the signal's history. An at-most-once
// signal whose spin has begun goes to review instead.
func (s *Store) Release(ctx context.Context, c *Claim, reason string) (Phase, error) {
	phase, err := s.failOrRelease(ctx, c, releasing(reason, false))
	return phase, wrap("release", err)
}

// ReleaseUnstarted is [Store.Release] for a claim whose work is known never to have
// begun, acknowledged or not. So an at-most-once signal too goes back to Pending.
func (s *Store) ReleaseUnstarted(ctx context.Context, c *Claim, reason string) (Phase, error) {
	phase, err := s.failOrRelease(ctx, c, releasing(reason, true))
	return phase, wrap("release", err)
}

// Snooze ends a claim whose work is not done, and of which nothing happened. The signal is
// Pending again after delay, at no cost in attempts or backoff, even if it is at most once, and
// it can still expire. A cancel still wins. It is otherwise like [Store.Fail].
func (s *Store) Snooze(ctx context.Context, c *Claim, delay time.Duration) (Phase, error) {
	if err := checkSpan("delay", delay); err != nil {
		return "", err
	}
	phase, err := s.failOrRelease(ctx, c, snoozing(delay))
	return phase, wrap("snooze", err)
}

func failing(failure Failure) ending { return ending{outcome: OutcomeFailed, Failure: failure} }

func releasing(reason string, unstarted bool) ending {
	return ending{outcome: OutcomeReleased, Failure: Failure{Error: reason, Unknown: !unstarted}, unstarted: unstarted}
}

func snoozing(delay time.Duration) ending {
	return ending{outcome: OutcomeSnoozed, Failure: Failure{RetryAfter: delay}, unstarted: true}
}

// failOrRelease decides by the claim's own copy of the signal, which is nearly always
// current. If the write matches nothing, it reads the signal and decides again.
func (s *Store) failOrRelease(ctx context.Context, c *Claim, e ending) (Phase, error) {
	d := &document{Signal: c.Signal, Lane: c.at.Lane, Token: c.Token}
	d.Acknowledged = d.Acknowledged || e.outcome == OutcomeFailed
	spun := e.spun(&d.Signal)
	e.claim = c
	for {
		w := newEndingWrite(d, e, c.size())
		refusal := s.endForWorker(ctx, w)
		if refusal != nil && !isSignalsOwn(refusal) {
			return "", refusal
		}
		if w.written {
			return w.fate.phase, nil
		}
		var err error
		d, err = s.reload(ctx, c)
		if err != nil {
			return "", err
		}
		r, ended := d.receiptOf(c)
		switch {
		case ended && r.Outcome == e.outcome: // this is a repeat
			if err := s.confirmEnding(ctx, c); err != nil {
				return "", err
			}
			s.afterTransition(ctx, e.transitionTo(r.Phase), subject{&d.Signal, c})
			return r.Phase, nil
		case !d.isUnder(c):
			return "", ErrClaimLost
		case d.Damage != "":
			return "", cmp.Or(s.quarantine(ctx, d, Processing, underToken(c.Token)), ErrClaimLost)
		case refusal != nil:
			return "", refusal
		case spun && !d.Acknowledged:
			return "", ErrNotAcknowledged
		}
	}
}

// endForWorker makes w together with the writes of concurrent calls. What may wait for
// a lock is left to this call, where it holds up no other.
func (s *Store) endForWorker(ctx context.Context, w *endingWrite) (err error) {
	alone, followedUp := true, false
	if s.mayShare(w) {
		waiting, cancel := context.WithTimeout(ctx, s.cfg.OpTimeout)
		defer cancel()
		followedUp, err = s.endingWrites.Do(waiting, w)
		if err != nil {
			return err
		}
		alone, err = mayBeAnothers(w.err), w.err
	}
	if alone {
		err = s.writeAlone(ctx, func() error { return s.endAlone(ctx, w, nil) })
	}
	if !followedUp {
		s.afterEndings(ctx, w)
	}
	return err
}

// endBatch serves concurrent calls of endForWorker. It reports, for each, whether it has run the after-effects.
func (s *Store) endBatch(writes []*endingWrite) (followedUp []bool) {
	ctx := s.db.Lifetime()
	s.endedInCompany.Store(len(writes) > 1)
	s.endTogether(ctx, writes, nil)
	leftToCaller := func(w *endingWrite) bool { return !w.written || w.reachesOthers() }
	s.afterEndings(ctx, slices.DeleteFunc(slices.Clone(writes), leftToCaller)...)
	return seq.Map(writes, func(w *endingWrite) bool { return !leftToCaller(w) })
}

// expectedWith returns how many endings a batch that w leads should wait for. In an incident, claims
// that were made together fail together. At other times a failure is alone, and waits for nothing.
func (s *Store) expectedWith(w *endingWrite) int {
	if s.endedInCompany.Load() {
		return w.ending.claim.peers
	}
	return 1
}
