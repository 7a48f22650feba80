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

// An ending is a failure, a release, a snooze or a reclaim: any end of a claim but its completion.
type ending struct {
	outcome Outcome
	Failure
	// unstarted says that the handler did nothing, so an acknowledgement counts for nothing.
	unstarted bool
	// action is set if an operator ends the claim.
	action *ActionRecord
	// remarks is set if the claim's worker does.
	remarks *remarks
}

// isFree reports whether e is of a sort that costs no attempt.
func (e ending) isFree() bool { return e.outcome == OutcomeReleased || e.outcome == OutcomeSnoozed }

// spun reports whether the claim that e ends had a spin.
func (e ending) spun(signal *Signal) bool {
	return signal.Acknowledged && (!e.unstarted || len(signal.StepsBegun) > 0)
}

// A fate is what an ending makes of a signal.
type fate struct {
	phase  Phase
	review bool
}

// fateOf is the rule for every ending alike. The first match wins.
func (e ending) fateOf(signal *Signal) fate {
	begunOnce := e.spun(signal) && signal.AtMostOnce
	switch {
	case len(signal.StepsBegun) > 0, begunOnce && e.Unknown:
		return fate{phase: Timeout, review: true}
	case begunOnce:
		return fate{phase: Failed}
	case signal.CancelRequested:
		return fate{phase: Cancelled}
	case !signal.Acknowledged, e.isFree():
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
	return (f.phase == Failed || f.phase == Timeout) && !e.isFree()
}

var endingEvents = map[Outcome]event{
	OutcomeFailed: eventFail, OutcomeReleased: eventRelease, OutcomeSnoozed: eventSnooze, OutcomeReclaimed: eventReclaim,
}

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
	conditions = expr.Merge(d.sameRules(conditions), stepsBegun(len(d.StepsBegun) > 0), bson.M{
		"token": expr.StringOrMissing(d.Token), "attempt": d.Attempt,
		"acknowledged": expr.BoolOrMissing(d.Acknowledged), "cancelRequested": expr.BoolOrMissing(d.CancelRequested),
	})
	f = e.fateOf(&d.Signal)
	strike := d.Fingerprint != "" && e.isStrike(f)
	var st streak
	if strike {
		// The streak cannot change while the claim stands. It is read first, since a
		// transaction that began with a read would lose to every duplicate in a storm.
		st, err = s.extendedStreak(ctx, &d.Signal, now)
		if err != nil {
			return fate{}, false, err
		}
		if len(st.Signals) >= s.cfg.BlockAfter && !f.review {
			f.phase = Blocked
		}
	}
	t, err := allow(endingEvents[e.outcome], Processing, f.phase)
	if err != nil {
		return fate{}, false, err
	}

	err = s.db.AtomicallyIf(ctx, strike, func(ctx context.Context) (err error) {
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

// attemptsAfter returns the signal's count of attempts once e has led to f.
func (e ending) attemptsAfter(signal *Signal, f fate) int {
	if e.isFree() && signal.Acknowledged && !f.review {
		return signal.Attempt - 1
	}
	return signal.Attempt
}

// record returns the entry for the history. A snooze has none, or it would push the failures out.
func (e ending) record(signal *Signal, f fate, now time.Time) (_ Attempt, ok bool) {
	attempt := Attempt{Fence: signal.Fence, Worker: signal.ClaimedBy, Outcome: e.outcome, At: now, Error: e.Error}
	if e.spun(signal) {
		attempt.Number = signal.Attempt
	}
	if len(signal.StepsBegun) > 0 && !strings.Contains(e.Error, ErrStepInDoubt.Error()) {
		attempt.Error = strings.TrimSuffix(stepsInDoubt(signal.StepsBegun...).Error()+": "+e.Error, ": ")
	}
	attempt.Error = clipTo(attempt.Error, maxErrorBytes)
	return attempt, e.outcome != OutcomeSnoozed || f.review
}

// endingFields returns all that an ending writes besides the phase.
func (s *Store) endingFields(d *document, e ending, f fate, now time.Time) (set, operators bson.M) {
	set, unset := bson.M{"attempt": e.attemptsAfter(&d.Signal, f)}, bson.M{"token": true, "timeout": true}
	push := bson.M{"receipts": appending(receipt{d.Token, e.outcome, f.phase})}
	operators = bson.M{"$unset": unset, "$push": push}
	if attempt, ok := e.record(&d.Signal, f, now); ok {
		push["history"] = appending(attempt)
	}
	if e.action != nil {
		push["actions"] = appending(*e.action)
	}
	if e.remarks != nil {
		maps.Copy(set, e.remarks.fields(f.phase))
	}
	if suspicion := e.suspicionAfter(&d.Signal); suspicion != "" {
		set["suspicion"] = suspicion
	} else {
		unset["suspicion"] = true
	}
	if e.spun(&d.Signal) {
		set["spun"] = true
	} else {
		unset["acknowledged"], unset["startedAt"] = true, true
	}
	switch {
	case f.phase == Pending:
		unset["claimedBy"], unset["claimedAt"], unset["acknowledged"] = true, true, true
		switch e.outcome { // the others keep their place in the queue
		case OutcomeFailed:
			set["runAt"] = now.Add(cmp.Or(e.RetryAfter, pace.Backoff(d.Attempt, s.cfg.RetryBase, s.cfg.RetryMax)))
		case OutcomeSnoozed:
			set["runAt"], operators["$inc"] = now.Add(e.RetryAfter), bson.M{"snoozes": int64(1)}
		}
	case f.phase == Blocked:
		set["blockedUntil"] = now.Add(s.cfg.BlockFor)
		set["blockReason"] = fmt.Sprintf("%d signals with this fingerprint failed in a row", s.cfg.BlockAfter)
	case f.review: // keeps its fingerprint, and never expires
		set["finishedAt"], set["requiresManualReview"] = now, true
	default:
		maps.Copy(set, s.finishedFields(&d.Signal, f.phase, now))
	}
	return set, operators
}

// appending is the $push that adds an entry to a list, and keeps only the latest.
func appending[T any](entry T) bson.M { return bson.M{"$each": []T{entry}, "$slice": -historyLength} }

// clipTo makes any bytes into storable text of a bounded length.
func clipTo(text string, limit int) string {
	text = strings.ToValidUTF8(text[:min(len(text), 2*limit)], "\uFFFD")
	if len(text) > limit {
		const mark = "…"
		text = strings.ToValidUTF8(text[:limit-len(mark)], "") + mark
	}
	return text
}
