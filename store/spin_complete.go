package store

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// Complete ends an acknowledged claim with success. It returns [ErrClaimLost] to
// a former owner, and nil when it is repeated. While a once step has begun and not
// ended it returns [ErrStepInDoubt]: fail the claim instead, which leads to a review.
//
// If ctx has a transaction on [Config.Client], Complete joins it. Call it once
// more after the commit, to wake the signals that waited for this one and to count
// the claim in the reclaim rate. Inside a transaction a repeat is [ErrAlreadyCompleted],
// so that the transaction's other writes are not stored twice.
func (s *Store) Complete(ctx context.Context, c *Claim) error {
	if ctx, ok := db.Join(ctx); ok {
		return wrap("complete", s.completeAlone(ctx, c))
	}
	waiting, cancel := context.WithTimeout(ctx, s.cfg.OpTimeout)
	defer cancel()
	shared, err := s.completions.Do(waiting, c)
	err = cmp.Or(err, shared.err)
	if err == nil && !shared.stored {
		err = s.writeAlone(ctx, func() error { return s.completeAlone(ctx, c) })
	}
	if err == nil && !shared.followedUp {
		s.afterTransition(context.WithoutCancel(ctx), completing, subject{c.known(), c})
	}
	return wrap("complete", err)
}

func (d *document) completedBy(c *Claim) bool { return d.Token == c.Token && d.Phase == Completed }

// A completion says how far a batch has got with one claim. The rest is left to that
// claim's own call, where it can wait without holding up the others.
type completion struct {
	stored, followedUp bool
	err                error
}

// completeBatch serves concurrent calls of Complete. One write does for most claims.
func (s *Store) completeBatch(claims []*Claim) []completion {
	ctx, completions := s.db.Lifetime(), make([]completion, len(claims))
	unsettled, err := s.completeWithoutStreak(ctx, claims)
	switch {
	case errors.Is(err, db.ErrHeldUp), db.RefusedInPart(err):
		return completions
	case err != nil:
		return slices.Repeat([]completion{{err: err}}, len(claims))
	}
	completed := make([]subject, 0, len(claims))
	for i, c := range claims {
		signal := c.known()
		completions[i] = completion{stored: !unsettled[i], followedUp: !unsettled[i] && !signal.reachesOthers()}
		if completions[i].followedUp {
			completed = append(completed, subject{signal, c})
		}
	}
	s.afterTransition(ctx, completing, completed...)
	return completions
}

// completeWithoutStreak completes the claims whose fingerprint has no streak to reset, and
// that bring little to store. For each of claims, it reports true unless that is now known to be complete.
func (s *Store) completeWithoutStreak(ctx context.Context, claims []*Claim) (unsettled []bool, err error) {
	err = s.db.UnlessHeldUp(ctx, db.Load{Signals: len(claims)}, func(ctx context.Context) (err error) {
		unsettled, err = s.hasStreak(ctx, claims)
		return err
	})
	if err != nil {
		return nil, err
	}
	var plain []*Claim
	for i, c := range claims {
		unsettled[i] = unsettled[i] || c.remarks.bulky() || len(c.followUps.list()) > 0
		if !unsettled[i] {
			plain = append(plain, c)
		}
	}
	if len(plain) == 0 {
		return unsettled, nil
	}
	statements, err := s.completionWrite(ctx, plain...)
	if err != nil {
		return nil, err
	}
	var matched int
	err = s.db.WriteShared(ctx, db.LoadOf(plain, (*Claim).size), false, func(ctx context.Context) (err error) {
		matched, err = s.db.WriteAll(ctx, statements)
		return err
	})
	if err != nil || matched == len(plain) && (s.db.CountsExactly() || len(statements) == len(plain)) {
		return unsettled, err
	}
	// Those that did not match are mostly repeats, after a timeout. One read settles
	// them, where a transaction for each would swamp a database that is already slow.
	standings, err := s.standings(ctx, s.db.Confirmed(schema.Signals), claims)
	for i, standing := range standings {
		unsettled[i] = unsettled[i] || standing != ClaimCompleted
	}
	return unsettled, err
}

// completeAlone completes one claim. In the same transaction it resets its fingerprint's streak, and stores its follow-ups.
func (s *Store) completeAlone(ctx context.Context, c *Claim) error {
	for range maxRounds {
		matched, err := s.tryCompletion(ctx, c)
		if err != nil || matched {
			return err
		}
		d, err := s.reload(ctx, c)
		if err != nil {
			return err
		}
		if d.Token == c.Token && d.Damage == "" {
			c.reread.Store(&d.Signal)
		}
		switch {
		case d.completedBy(c) && db.Joined(ctx):
			return s.alreadyCompleted(ctx, c)
		case d.completedBy(c):
			return s.confirmEnding(ctx, c)
		case !d.isUnder(c):
			return ErrClaimLost
		case d.Damage != "":
			return cmp.Or(s.quarantine(ctx, d, Processing, underToken(c.Token)), ErrClaimLost)
		case len(d.StepsBegun) > 0:
			return stepsInDoubt(d.StepsBegun...)
		case !d.Acknowledged:
			return ErrNotAcknowledged
		}
	}
	return errKeepsChanging
}

func (s *Store) tryCompletion(ctx context.Context, c *Claim) (matched bool, err error) {
	switch followUps := c.followUps.list(); {
	case len(followUps) > 0:
		return s.completeWithFollowUps(ctx, c, followUps)
	case db.Joined(ctx):
		return s.completeAndHandOver(ctx, c)
	}
	err = s.db.AtomicallyIf(ctx, c.Signal.Fingerprint != "", func(ctx context.Context) (err error) {
		matched, err = s.writeCompletion(ctx, c)
		return err
	})
	return matched, err
}

// completeAndHandOver is for a transaction that may go on to submit, which until the hand-over it could not do with this fingerprint.
func (s *Store) completeAndHandOver(ctx context.Context, c *Claim) (matched bool, err error) {
	matched, err = s.writeCompletion(ctx, c)
	if signal := c.known(); matched && err == nil && signal.rules().any() {
		err = s.handOver(ctx, signal.identity())
	}
	return matched, err
}

func (s *Store) writeCompletion(ctx context.Context, c *Claim) (matched bool, err error) {
	statements, err := s.completionWrite(ctx, c)
	if err != nil {
		return false, err
	}
	n, err := s.db.WriteAll(ctx, statements)
	if n == 1 && c.Signal.Fingerprint != "" {
		err = s.resetStreak(ctx, c.Signal.identity())
	}
	return n == 1, err
}

// completionWrite is the completion. It leaves the token, by which a repeat is recognised.
func (s *Store) completionWrite(ctx context.Context, claims ...*Claim) (statements []mongo.WriteModel, err error) {
	now, err := s.db.Now(ctx)
	if err != nil {
		return nil, err
	}
	for terms, claims := range seq.GroupBy(claims, func(c *Claim) holdTerms { return c.known().holdTerms() }) {
		keep, holds := s.retention(terms, completing.to)
		unset := []string{"suspicion"}
		if !holds {
			unset = append(unset, "holds")
		}
		const stamp = "finishedAt"
		set := expr.Merge(terms.endOfRetention(now.Add(keep)), bson.M{"phase": completing.to})
		conditions := completing.matching(expr.Merge(terms.matching(), stepsBegun(false), bson.M{"acknowledged": true}))
		var alike []*Claim
		var unlike []db.Edit
		for _, c := range claims {
			if own := c.remarks.fields(completing.to); own != nil {
				unlike = append(unlike, db.Edit{Address: c.at, Token: c.Token, Set: expr.Merge(own, set), Unset: unset, Stamp: stamp})
			} else {
				alike = append(alike, c)
			}
		}
		update := bson.M{"$set": set, "$unset": schema.Keys(unset...), "$currentDate": bson.M{stamp: true}}
		statements = slices.Concat(statements, underClaims(s.db.UpdatesTogether, alike, conditions, update), s.db.Edits(unlike, conditions))
	}
	return statements, nil
}
