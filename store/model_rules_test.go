package store_test

import (
	"slices"
	"time"

	"github.com/signal-spindle/spindle/store"
)

// A modelSignal is what the rules say of one signal. The model knows no clock:
// the test makes signals due and claims old, and no block lasts long enough to end.
type modelSignal struct {
	id                      string
	req                     store.Request
	phase                   store.Phase
	claim                   *modelClaim
	attempt, fence, seen    int
	begun, cancel, inReview bool

	// holds and succeeds say that it has the fingerprint, and that it is to take it.
	holds, succeeds bool
	once, again     bool
	// superseded says that a successor of it has been asked for.
	superseded bool
	// incident numbers the newest that it stands for, or is 0.
	incident    int
	predecessor string
	// spun says that a claim has ended whose spin had begun, and late that its startBy has passed.
	spun, late bool
	reason     store.CancelReason
	actions    int
	// early says that it is not due yet.
	early     bool
	suspicion store.Suspicion
	approved  bool
	// tick is the one that made it, if a schedule did.
	tick time.Time

	// after has its dependencies. Once it has been Pending, only a retry of its own makes it await them again.
	after              []*modelSignal
	awaitsDependencies bool
	followUpOf         string
	followUpsDropped   bool

	// stepsBegun and steps name the once steps under way or in doubt, and the finished ones.
	stepsBegun, steps  []string
	checkpoint, output string
	snoozes            int64
}

// A modelKey is what an idempotency key remembers.
type modelKey struct {
	payload string
	result  store.Result
}

type modelClaim struct {
	*store.Claim
	of *modelSignal
	// ended is how its worker ended it, and left is the phase that it left behind.
	ended string
	left  store.Phase
	// followUps go with its completion.
	followUps modelBatch
}

type modelSighting struct {
	of    *modelSignal
	fence int
	phase store.Phase
}

type model struct {
	sightings []modelSighting
	signals   []*modelSignal
	// deleted has those that an operator took out of signals. They may still hold their fingerprints.
	deleted []*modelSignal
	// spent has the claims on those, which still count for a rate.
	claims, spent []*modelClaim
	keys          map[string]modelKey
	// strikes holds, by target and fingerprint, who has failed since the last success.
	strikes map[[2]string]map[*modelSignal]bool
	limits  store.Limits
	// throttled has the groups that are, and "" if the queue is.
	throttled map[string]bool
	resends   []modelResend
	// inTransaction keeps news from dependents for now, and awaitTelling lets the store catch up with it.
	inTransaction bool
	awaitTelling  func()
}

func (s *modelSignal) key() [2]string { return [2]string{s.req.Target, s.req.Fingerprint} }

func (s *modelSignal) retriable() bool {
	return (s.phase == store.Blocked || s.phase.Terminal() && s.phase != store.Completed) && !s.doomed()
}

// revive is what an operator's retry and the return of a cancelled dependent have in common.
func (s *modelSignal) revive() {
	s.holds, s.succeeds, s.reason, s.awaitsDependencies = s.req.Fingerprint != "", false, "", s.dependencies().Unfinished > 0
	s.queueUp()
}

func (s *modelSignal) dropFingerprint() {
	s.req.Fingerprint, s.req.OccurredAt, s.req.OncePerIncident, s.req.RunAgain = "", time.Time{}, false, false
	s.incident, s.once, s.again = 0, false, false
}

func (s *modelSignal) ended() bool    { return s.phase.Terminal() && !s.inReview }
func (s *modelSignal) hasBegun() bool { return s.attempt > 0 || s.spun }
func (s *modelSignal) unbegun() bool {
	return !s.hasBegun() && !s.phase.Terminal() && s.phase != store.Blocked
}
func (s *modelSignal) overdue() bool { return s.late && s.unbegun() }

func (m *model) find(like *modelSignal, is func(*modelSignal) bool) *modelSignal {
	all := slices.Concat(m.signals, m.deleted)
	if i := slices.IndexFunc(all, func(s *modelSignal) bool { return s.key() == like.key() && is(s) }); i >= 0 {
		return all[i]
	}
	return nil
}

func (m *model) holderOf(like *modelSignal) *modelSignal {
	return m.find(like, func(s *modelSignal) bool { return s.holds })
}

func (m *model) successorOf(like *modelSignal) *modelSignal {
	return m.find(like, func(s *modelSignal) bool { return s.succeeds })
}

// settle applies what follows if s has ended, or has become a successor.
func (m *model) settle(s *modelSignal) {
	defer m.tellDependents()
	if s.ended() && !s.once {
		s.holds, s.succeeds = false, false
	}
	holder, successor := m.holderOf(s), m.successorOf(s)
	if successor == nil || holder != nil && !holder.ended() {
		return
	}
	if holder != nil && successor.once && successor.incident <= holder.incident {
		if successor.succeeds = false; successor.phase == store.Waiting {
			successor.phase, successor.reason = store.Cancelled, store.CancelRedundant
		}
		return
	}
	if holder != nil {
		holder.holds = false
	}
	if successor.holds, successor.succeeds = true, false; successor.phase == store.Waiting {
		successor.queueUp()
	}
}

// drop cancels a signal that has not begun.
func (m *model) drop(s *modelSignal, reason store.CancelReason) {
	s.phase, s.claim, s.reason = store.Cancelled, nil, reason
	m.settle(s)
}

// expireHolderOf makes way for s to be revived.
func (m *model) expireHolderOf(s *modelSignal) {
	if holder := m.holderOf(s); holder != nil && holder.overdue() && !holder.once {
		m.drop(holder, store.CancelExpired)
	}
}

// place returns the signal that counts the submission s, which may be s itself, or nil if s is refused.
func (m *model) place(s *modelSignal) *modelSignal {
	holder := m.holderOf(s)
	switch {
	case holder == nil:
		s.holds = s.req.Fingerprint != ""
		s.queueUp()
		return s
	case holder.overdue():
		m.drop(holder, store.CancelExpired)
		return m.place(s)
	}
	once, again := holder.once || s.once, holder.again || s.again
	tooLate := holder.hasBegun() || holder.cancel || holder.phase.Terminal() || holder.superseded
	claimedSuccessor := holder.predecessor != "" && holder.phase == store.Processing
	if once && (s.incident <= holder.incident || !tooLate) || !once && (!again || !tooLate && !claimedSuccessor) {
		return holder.absorb(s, s.once || s.again)
	}

	if !holder.superseded || !s.req.NeedsApproval && s.after == nil { // or else it may yet be refused
		holder.once, holder.again, holder.superseded = once, again, true
	}
	successor := m.successorOf(s)
	switch {
	case successor != nil && successor.overdue():
		m.drop(successor, store.CancelExpired)
		return m.place(s)
	case successor != nil && (successor.phase == store.Waiting || s.incident <= successor.incident):
		s.once, s.again = once, again
		return successor.absorb(s, true)
	case successor != nil:
		successor.succeeds, holder.incident = false, max(holder.incident, successor.incident)
	}
	s.once, s.again, s.phase, s.succeeds, s.predecessor = once, again, store.Waiting, true, holder.id
	return s
}

func (s *modelSignal) absorb(duplicate *modelSignal, hasRules bool) *modelSignal {
	if duplicate.req.NeedsApproval && !s.req.NeedsApproval || duplicate.after != nil && !s.hasConditionsOf(duplicate) {
		return nil
	}
	if hasRules && !s.req.NeedsApproval && s.predecessor != "" && (s.phase == store.Waiting || s.phase == store.Pending) && (!s.once || duplicate.incident > s.incident) {
		s.req.Payload = duplicate.req.Payload
	}
	s.once, s.again, s.incident = s.once || duplicate.once, s.again || duplicate.again, max(s.incident, duplicate.incident)
	return s
}

func (m *model) claimable() (signals []*modelSignal) {
	for _, s := range m.signals {
		busy := slices.ContainsFunc(m.signals, func(other *modelSignal) bool {
			return other.phase == store.Processing && s.req.Target != "" && other.req.Target == s.req.Target
		})
		if s.phase == store.Pending && !s.early && !busy && !m.barred(s) && !m.heldBack(s) {
			signals = append(signals, s)
		}
	}
	return signals
}

// barred reports whether the one worker has a claim that s must be kept apart from.
func (m *model) barred(s *modelSignal) bool {
	return s.suspicion != "" && slices.ContainsFunc(m.signals, func(held *modelSignal) bool {
		return held.phase == store.Processing && held.suspicion != "" && (held.suspicion == store.SuspicionHigh || s.suspicion == store.SuspicionHigh)
	})
}

// mayWait reports whether s may be in its target's line behind a signal that is barred.
func (m *model) mayWait(s *modelSignal) bool {
	return s.req.Target != "" && slices.ContainsFunc(m.signals, func(other *modelSignal) bool {
		return other.phase == store.Pending && other.req.Target == s.req.Target && m.barred(other)
	})
}

// end applies any ending but "complete".
func (m *model) end(s *modelSignal, how string) {
	inDoubt := len(s.stepsBegun) > 0
	if (how == "unstarted" || how == "snooze") && s.begun && !inDoubt {
		s.begun, s.attempt = false, s.attempt-1
	}
	s.spun = s.spun || s.begun
	switch {
	case how == "fail", how == "give up", how == "snooze":
		s.suspicion = ""
	case how != "reclaim" || !s.begun:
	case s.suspicion == "" && (s.req.AtMostOnce || s.req.MaxAttempts-s.attempt != 1):
		s.suspicion = store.SuspicionLow
	default:
		s.suspicion = store.SuspicionHigh
	}
	unknown := how == "release" || how == "reclaim"
	spent := s.begun && how != "release" && (how == "give up" || s.attempt == s.req.MaxAttempts)
	s.phase = store.Pending
	switch {
	case inDoubt, s.begun && s.req.AtMostOnce && unknown:
		s.phase, s.inReview = store.Timeout, true
	case s.begun && s.req.AtMostOnce:
		s.phase = store.Failed
	case s.cancel:
		s.phase = store.Cancelled
	case spent && unknown:
		s.phase = store.Timeout
	case spent:
		s.phase = store.Failed
	}
	if how == "release" && s.begun && !s.inReview {
		s.attempt--
	}
	if how == "snooze" && s.phase == store.Pending {
		s.snoozes++
	}
	free := how == "release" || how == "unstarted" || how == "snooze"
	if (s.phase == store.Failed || s.phase == store.Timeout) && s.req.Fingerprint != "" && !free {
		if m.strikes[s.key()] == nil {
			m.strikes[s.key()] = map[*modelSignal]bool{}
		}
		if m.strikes[s.key()][s] = true; len(m.strikes[s.key()]) >= modelBlockAfter && !s.inReview {
			s.phase = store.Blocked
		}
	}
	s.claim, s.begun = nil, false
	m.settle(s)
}

// modelBlockAfter is low so that short runs reach a block.
const modelBlockAfter = 2
