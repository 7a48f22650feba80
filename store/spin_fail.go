package store

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/signal-spindle/spindle/internal/schema"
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
	phase, err := s.failOrRelease(ctx, c, ending{outcome: OutcomeFailed, Failure: failure})
	return phase, wrap("record a failure", err)
}

// Release gives a claim back at no cost in attempts, and is otherwise like
// [Store.Fail]. The reason is kept in the signal's history. An at-most-once
// signal whose spin has begun goes to review instead.
func (s *Store) Release(ctx context.Context, c *Claim, reason string) (Phase, error) {
	phase, err := s.failOrRelease(ctx, c, ending{outcome: OutcomeReleased, Failure: Failure{Error: reason, Unknown: true}})
	return phase, wrap("release", err)
}

// ReleaseUnstarted is [Store.Release] for a claim whose work is known never to have
// begun, acknowledged or not. So an at-most-once signal too goes back to Pending.
func (s *Store) ReleaseUnstarted(ctx context.Context, c *Claim, reason string) (Phase, error) {
	phase, err := s.failOrRelease(ctx, c, ending{outcome: OutcomeReleased, Failure: Failure{Error: reason}, unstarted: true})
	return phase, wrap("release", err)
}

// failOrRelease decides by the claim's own copy of the signal, which is nearly always
// current. If the write matches nothing, it reads the signal and decides again.
func (s *Store) failOrRelease(ctx context.Context, c *Claim, e ending) (Phase, error) {
	d := &document{Signal: c.Signal, Lane: c.at.Lane, Token: c.Token}
	d.Acknowledged = d.Acknowledged || e.outcome == OutcomeFailed
	for {
		f, written, err := s.writeEnding(ctx, d, e, nil)
		if err != nil {
			return "", err
		}
		if !written {
			d, err = s.reload(ctx, c)
			if err != nil {
				return "", err
			}
			r, ended := d.receiptOf(c)
			switch {
			case ended && r.Outcome == e.outcome: // this is a repeat
				f.phase = r.Phase
			case !d.isUnder(c):
				return "", ErrClaimLost
			case d.Damage != "":
				return "", cmp.Or(s.quarantine(ctx, d, Processing, underToken(c.Token)), ErrClaimLost)
			case e.outcome == OutcomeFailed && !d.Acknowledged:
				return "", ErrNotAcknowledged
			default:
				continue
			}
		}
		s.afterTransition(ctx, e.transitionTo(f.phase), subject{&d.Signal, c})
		return f.phase, nil
	}
}

// reload reads a claim's signal after a write that matched nothing. That write
// still waited for a majority, so whatever kept it from matching cannot be rolled back.
func (s *Store) reload(ctx context.Context, c *Claim) (*document, error) {
	found, err := s.loadAll(ctx, schema.ByID, c.at.Where(nil), withoutPayload().SetLimit(1))
	if err != nil || len(found) == 0 {
		return nil, cmp.Or(err, ErrClaimLost)
	}
	return found[0], nil
}

func (d *document) receiptOf(c *Claim) (receipt, bool) {
	i := slices.IndexFunc(d.Receipts, func(r receipt) bool { return r.Token == c.Token })
	if i < 0 {
		return receipt{}, false
	}
	return d.Receipts[i], true
}
