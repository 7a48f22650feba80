package store

import (
	"cmp"
	"fmt"
	"maps"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/store/internal/db"
)

// An ending is a failure, a release, a snooze or a reclaim: any end of a claim but its completion.
type ending struct {
	outcome Outcome
	Failure
	// unstarted says that the handler did nothing, so an acknowledgement counts for nothing.
	unstarted bool
	// action is set if an operator ends the claim.
	action *move
	// claim is set if its worker does.
	claim *Claim
}

// size is about how many bytes e adds to its signal.
func (e ending) size() int {
	size := min(len(e.Error), maxErrorBytes)
	if e.claim != nil {
		size += e.claim.remarks.logBytes()
	}
	return size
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

const (
	historyLength = db.ListLength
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
	attempt.Error = clipError(attempt.Error)
	return attempt, e.outcome != OutcomeSnoozed || f.review
}

// endingFields returns all that an ending writes.
func (s *Store) endingFields(w *endingWrite, now time.Time) db.Edit {
	signal, e, f := &w.Signal, w.ending, w.fate
	set, unset := bson.M{"phase": w.transition().to, "attempt": e.attemptsAfter(signal, f)}, []string{"token", "timeout"}
	entries := bson.M{"receipts": receipt{w.Token, e.outcome, f.phase, w.stamp}}
	var add bson.M
	if attempt, ok := e.record(signal, f, now); ok {
		entries["history"] = attempt
	}
	if e.action != nil {
		entries["actions"], entries["unaudited"] = e.action.record, e.action.note
	}
	if e.outcome == OutcomeReclaimed {
		set["reclaimedAt"] = now
	}
	if e.claim != nil {
		maps.Copy(set, e.claim.remarks.fields(f.phase))
	}
	if suspicion := e.suspicionAfter(signal); suspicion != "" {
		set["suspicion"] = suspicion
	} else {
		unset = append(unset, "suspicion")
	}
	if e.spun(signal) {
		set["spun"] = true
	} else {
		unset = append(unset, "startedAt")
	}
	if !e.spun(signal) || f.phase == Pending {
		unset = append(unset, "acknowledged")
	}
	switch {
	case f.phase == Pending:
		unset = append(unset, "claimedBy", "claimedAt")
		switch e.outcome { // the others keep their place in the queue
		case OutcomeFailed:
			set["runAt"] = now.Add(cmp.Or(e.RetryAfter, pace.Backoff(signal.Attempt, s.cfg.RetryBase, s.cfg.RetryMax)))
		case OutcomeSnoozed:
			set["runAt"], add = now.Add(e.RetryAfter), bson.M{"snoozes": int64(1)}
		}
	case f.phase == Blocked:
		set["blockedUntil"] = now.Add(s.cfg.BlockFor)
		set["blockReason"] = fmt.Sprintf("%d signals with this fingerprint failed in a row", s.cfg.BlockAfter)
	case f.review: // keeps its fingerprint, and never expires
		set["finishedAt"], set["requiresManualReview"] = now, true
	default:
		maps.Copy(set, s.finishedFields(signal, f.phase, now))
	}
	return db.Edit{Address: w.address(), Token: w.Token, Set: set, Add: add, Append: entries, Unset: unset}
}

// appending is the $push that adds an entry to a list, and keeps only the latest.
func appending[T any](entry T) bson.M { return db.Appending(entry) }

// clipError cuts out the middle, since a traceback ends with its cause.
func clipError(text string) string {
	const endBytes = maxErrorBytes / 4
	if len(text) <= maxErrorBytes {
		return clipTo(text, maxErrorBytes)
	}
	end := len(text) - endBytes
	return clipTo(text, maxErrorBytes-endBytes) + strings.ToValidUTF8(text[end:], "")
}

// clipTo makes any bytes into storable text of a bounded length.
func clipTo(text string, limit int) string {
	text = strings.ToValidUTF8(text[:min(len(text), 2*limit)], "\uFFFD")
	if len(text) > limit {
		const mark = "…"
		text = strings.ToValidUTF8(text[:limit-len(mark)], "") + mark
	}
	return text
}
