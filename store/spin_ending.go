package store

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// An ending is a failure, a release or a reclaim: any end of a claim but its completion.
type ending struct {
	outcome Outcome
	Failure
	// unstarted says that the handler never ran, so an acknowledgement counts for nothing.
	unstarted bool
	// action is set if an operator ends the claim.
	action *ActionRecord
}

// spun reports whether the claim that e ends had a spin.
func (e ending) spun(signal *Signal) bool { return signal.Acknowledged && !e.unstarted }

// A fate is what an ending makes of a signal.
type fate struct {
	phase  Phase
	review bool
}

// fateOf is the rule for failures, releases and reclaims alike. The first match wins.
func (e ending) fateOf(signal *Signal) fate {
	begunOnce := e.spun(signal) && signal.AtMostOnce
	switch {
	case begunOnce && e.Unknown:
		return fate{phase: Timeout, review: true}
	case begunOnce:
		return fate{phase: Failed}
	case signal.CancelRequested:
		return fate{phase: Cancelled}
	case !signal.Acknowledged, e.outcome == OutcomeReleased:
		return fate{phase: Pending}
	case signal.Attempt < signal.MaxAttempts && !e.Permanent:
		return fate{phase: Pending}
	case e.outcome == OutcomeReclaimed:
		return fate{phase: Timeout}
	default:
		return fate{phase: Failed}
	}
}

// isStrike reports whether the ending counts towards blocking a fingerprint. A release
// never does, since it comes of an outage or a deploy.
func (e ending) isStrike(f fate) bool {
	return (f.phase == Failed || f.phase == Timeout) && e.outcome != OutcomeReleased
}

var endingEvents = map[Outcome]event{OutcomeFailed: eventFail, OutcomeReleased: eventRelease, OutcomeReclaimed: eventReclaim}

func (e ending) transitionTo(phase Phase) transition {
	return transition{endingEvents[e.outcome], Processing, phase}
}

// writeEnding ends the claim on d. It writes nothing unless the signal still meets
// conditions, and the facts that decide its fate are still as d has them. The caller
// runs afterTransition, which must not be part of the transaction here.
func (s *Store) writeEnding(ctx context.Context, d *document, e ending, conditions bson.M) (f fate, written bool, err error) {
	now, err := s.db.Now(ctx)
	if err != nil {
		return fate{}, false, err
	}
	conditions = expr.Merge(d.sameRules(conditions), bson.M{
		"token": expr.StringOrMissing(d.Token), "attempt": d.Attempt,
		"acknowledged": expr.BoolOrMissing(d.Acknowledged), "cancelRequested": expr.BoolOrMissing(d.CancelRequested),
	})
	usual := e.fateOf(&d.Signal)
	strike := d.Fingerprint != "" && e.isStrike(usual)

	err = s.db.AtomicallyIf(ctx, strike, func(ctx context.Context) (err error) {
		var st streak
		f = usual
		if strike {
			st, err = s.extendedStreak(ctx, &d.Signal, now)
			if err != nil {
				return err
			}
			if len(st.Signals) >= s.cfg.BlockAfter && !f.review {
				f.phase = Blocked
			}
		}
		t, err := allow(endingEvents[e.outcome], Processing, f.phase)
		if err != nil {
			return err
		}
		written, err = s.db.UpdateOne(ctx, d.where(t.matching(conditions)), t.update(s.endingFields(d, e, f, now)))
		if written && strike {
			return s.saveStreak(ctx, st)
		}
		return err
	})
	return f, written && err == nil, err
}

const (
	historyLength = 20
	maxErrorBytes = 4 << 10
)

// endingFields returns all that an ending writes besides the phase.
func (s *Store) endingFields(d *document, e ending, f fate, now time.Time) (set, operators bson.M) {
	attempt := Attempt{Fence: d.Fence, Worker: d.ClaimedBy, Outcome: e.outcome, At: now, Error: clip(e.Error)}
	set, unset := bson.M{}, bson.M{"token": true, "timeout": true}
	if e.spun(&d.Signal) {
		attempt.Number, set["spun"] = d.Attempt, true
	} else {
		unset["acknowledged"] = true
	}
	if e.outcome == OutcomeReleased && d.Acknowledged && !f.review {
		set["attempt"] = d.Attempt - 1
	}
	switch {
	case f.phase == Pending:
		unset["claimedBy"], unset["claimedAt"], unset["acknowledged"] = true, true, true
		if e.outcome == OutcomeFailed { // the others keep their place in the queue
			set["runAt"] = now.Add(cmp.Or(e.RetryAfter, pace.Backoff(d.Attempt, s.cfg.RetryBase, s.cfg.RetryMax)))
		}
	case f.phase == Blocked:
		set["blockedUntil"] = now.Add(s.cfg.BlockFor)
		set["blockReason"] = fmt.Sprintf("%d signals with this fingerprint failed in a row", s.cfg.BlockAfter)
	case f.review: // keeps its fingerprint, and never expires
		set["finishedAt"], set["requiresManualReview"] = now, true
	default:
		maps.Copy(set, s.finishedFields(&d.Signal, f.phase, now))
	}
	push := bson.M{"history": appending(attempt), "receipts": appending(receipt{d.Token, e.outcome, f.phase})}
	if e.action != nil {
		push["actions"] = appending(*e.action)
	}
	return set, bson.M{"$unset": unset, "$push": push}
}

// appending is the $push that adds an entry to a list, and keeps only the latest.
func appending[T any](entry T) bson.M { return bson.M{"$each": []T{entry}, "$slice": -historyLength} }

// clip makes any bytes into storable text of a bounded length.
func clip(text string) string {
	text = strings.ToValidUTF8(text[:min(len(text), 2*maxErrorBytes)], "\uFFFD")
	if len(text) > maxErrorBytes {
		const mark = "…"
		text = strings.ToValidUTF8(text[:maxErrorBytes-len(mark)], "") + mark
	}
	return text
}
