package store

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
)

// A signal is Waiting for as long as WaitingFor lists anything. Each prerequisite is taken off that
// list by the thing that was waited for, in a write that checks whether it is the last. So however
// those writes race, exactly one of them makes the signal Pending.

// waitFor makes a signal that is not stored yet wait for p too.
func (s *Signal) waitFor(p Prerequisite) {
	s.Phase, s.WaitingFor = submittingToWait.to, append(s.WaitingFor, p)
}

func (s *Signal) waitsFor(p Prerequisite) bool { return slices.Contains(s.WaitingFor, p) }

// unmet returns what s would have to wait for if it were revived now.
func (s *Signal) unmet() (list []Prerequisite) {
	if s.unapproved() {
		list = append(list, ForApproval)
	}
	if s.Dependencies.Unfinished > 0 {
		list = append(list, ForDependencies)
	}
	return list
}

// phaseWithout returns the phase of a Waiting signal once it no longer waits for p.
func (s *Signal) phaseWithout(p Prerequisite) Phase {
	if slices.ContainsFunc(s.WaitingFor, func(other Prerequisite) bool { return other != p }) {
		return Waiting
	}
	return Pending
}

// freeing returns the conditions and the update operators that take p off the list, for a transition to phaseWithout(p).
func (t transition) freeing(p Prerequisite) (conditions, operators bson.M) {
	hasOthers := bson.M{"$elemMatch": bson.M{"$ne": p}}
	if t.to == Waiting {
		return bson.M{"waitingFor": hasOthers}, bson.M{"$pull": bson.M{"waitingFor": p}}
	}
	return bson.M{"waitingFor": bson.M{"$not": hasOthers}}, bson.M{"$unset": schema.Keys("waitingFor")}
}
