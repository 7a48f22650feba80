package store

import (
	"cmp"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/store/internal/expr"
)

// An Action is what an operator asks for. See [Store.Act].
type Action string

// The actions on signals.
const (
	// ActionRetry makes a signal Pending again, with its attempts afresh.
	ActionRetry Action = "retry"
	// ActionCancel ends a signal that is waiting, and asks one that is spinning to stop.
	ActionCancel Action = "cancel"
	// ActionApprove lets a signal that awaits approval go on. To reject one, cancel it.
	ActionApprove Action = "approve"
	// ActionMarkDone settles a review as a success: the work did happen.
	ActionMarkDone Action = "mark-done"
	// ActionReclaim takes back a claim that has been silent for its window, despite its Timeout.
	ActionReclaim Action = "reclaim"
	// ActionRunNow makes a signal due that is waiting out a delay, a backoff or a snooze.
	ActionRunNow Action = "run-now"
	// ActionDelete erases a signal that has ended, with its payload, output, log, errors, steps and checkpoint.
	// Its idempotency key, and any hold on its fingerprint, stay for their time.
	ActionDelete Action = "delete"
)

// operations says how each action on signals is carried out.
var operations = map[Action]operation{
	ActionRetry:    retrying,
	ActionCancel:   cancelling,
	ActionApprove:  approving,
	ActionMarkDone: markingDone,
	ActionReclaim:  reclaiming,
	ActionRunNow:   hastening,
	ActionDelete:   deleting,
}

// An event is a cause of a change of phase: an [Action], or one of these.
type event string

const (
	eventSubmit     event = "submit"
	eventClaim      event = "claim"
	eventComplete   event = "complete"
	eventFail       event = "fail"
	eventRelease    event = "release"
	eventSnooze     event = "snooze"
	eventReclaim    event = event(ActionReclaim)
	eventBlockEnds  event = "block ends"
	eventQuarantine event = "quarantine"
	eventHandOver   event = "hand over"
	eventExpire     event = "expire"
	eventResolve    event = "resolve"
	eventHoldBack   event = "hold back"
	eventDependency event = "dependency"
)

// unborn is the phase of a signal that is not stored yet, and gone that of one which is deleted.
const unborn, gone Phase = "", ""

// lifecycle lists every change of phase that the store makes. Where an event can
// lead to several phases, ending.fateOf and the fingerprint's streak choose one.
var lifecycle = []lifecycleRow{
	{by: eventSubmit, from: phases{unborn}, to: phases{Pending, Waiting}},
	{by: eventHandOver, from: phases{Waiting}, to: phases{Pending, Waiting, Cancelled}},
	{by: eventDependency, from: phases{Waiting}, to: phases{Pending, Waiting, Cancelled}},
	{by: eventDependency, from: phases{Cancelled}, to: phases{Pending, Waiting}}, // its cause was retried
	{by: eventHoldBack, from: phases{Pending}, to: phases{Waiting, Cancelled}},
	{by: eventClaim, from: phases{Pending}, to: phases{Processing}},

	{by: eventComplete, from: phases{Processing}, to: phases{Completed}},
	{by: eventFail, from: phases{Processing}, to: phases{Pending, Failed, Timeout, Blocked, Cancelled}},
	{by: eventRelease, from: phases{Processing}, to: phases{Pending, Timeout, Cancelled}},
	{by: eventSnooze, from: phases{Processing}, to: phases{Pending, Timeout, Cancelled}},
	{by: eventReclaim, from: phases{Processing}, to: phases{Pending, Timeout, Blocked, Cancelled}},

	{by: eventExpire, from: phases{Waiting, Pending, Processing}, to: phases{Cancelled}},
	{by: eventResolve, from: phases{Waiting, Pending, Processing}, to: phases{Cancelled}},
	{by: eventBlockEnds, from: phases{Blocked}, to: phases{Failed}},
	{by: eventQuarantine, from: phases{Pending, Processing}, to: phases{Failed}},

	{by: event(ActionRetry), from: phases{Blocked, Failed, Timeout, Cancelled}, to: phases{Pending, Waiting}},
	{by: event(ActionApprove), from: phases{Waiting}, to: phases{Pending, Waiting}},
	{by: event(ActionCancel), from: phases{Waiting, Pending, Blocked}, to: phases{Cancelled}},
	{by: event(ActionCancel), from: phases{Failed, Timeout}, to: phases{Cancelled}, onlyInReview: true},
	{by: event(ActionCancel), from: phases{Processing}, to: phases{Processing}}, // it only asks the worker to stop
	{by: event(ActionMarkDone), from: phases{Failed, Timeout}, to: phases{Completed}, onlyInReview: true},
	{by: event(ActionRunNow), from: phases{Pending}, to: phases{Pending}},
	{by: event(ActionRunNow), from: phases{Waiting}, to: phases{Waiting}},
	{by: event(ActionDelete), from: phases{Completed, Failed, Timeout, Cancelled}, to: phases{gone}},
}

type lifecycleRow struct {
	by       event
	from, to phases
	// onlyInReview limits the row to signals that await an operator's decision.
	onlyInReview bool
}

type phases = []Phase

// A transition is one change of phase that the lifecycle allows. Every write of a
// phase gets its filter and its fields from one, and is followed by afterTransition.
type transition struct {
	by       event
	from, to Phase
}

// The transitions that are the same for every signal.
var (
	submitting       = mustAllow(eventSubmit, unborn, Pending)
	submittingToWait = mustAllow(eventSubmit, unborn, Waiting)
	holdingBack      = mustAllow(eventHoldBack, Pending, Waiting)
	claiming         = mustAllow(eventClaim, Pending, Processing)
	completing       = mustAllow(eventComplete, Processing, Completed)
	unblocking       = mustAllow(eventBlockEnds, Blocked, Failed)
)

// allow returns an error unless the lifecycle has this transition.
func allow(by event, from, to Phase) (transition, error) {
	for _, row := range lifecycle {
		if row.by == by && slices.Contains(row.from, from) && slices.Contains(row.to, to) {
			return transition{by, from, to}, nil
		}
	}
	return transition{}, fmt.Errorf("the lifecycle does not let %s take a signal from %s to %s", by, from, to)
}

func mustAllow(by event, from, to Phase) transition {
	t, err := allow(by, from, to)
	if err != nil {
		panic(err)
	}
	return t
}

// transitionFor returns what action would make of s, or false if the phase of s forbids it.
func (s *Signal) transitionFor(action Action) (transition, bool) {
	for _, row := range lifecycle {
		if row.by == event(action) && slices.Contains(row.from, s.Phase) && (s.RequiresManualReview || !row.onlyInReview) {
			t, err := allow(row.by, s.Phase, s.phaseAfter(action, row.to[0]))
			return t, err == nil
		}
	}
	return transition{}, false
}

// phaseAfter returns usual, unless action would leave s with something to wait for.
func (s *Signal) phaseAfter(action Action, usual Phase) Phase {
	switch {
	case action == ActionApprove:
		return s.phaseWithout(ForApproval)
	case action == ActionRetry && s.unmet() != nil:
		return Waiting
	}
	return usual
}

// maxRounds bounds a loop that reads again after its write lost a race. It is
// ample, since each further round needs what was read to change once more.
const maxRounds = 100

// matching is the filter of t's write: the old phase, and conditions. Nothing moves a deleted signal on.
func (t transition) matching(conditions bson.M) bson.M {
	if t.from.Terminal() {
		conditions = undeleted(conditions)
	}
	return expr.Merge(conditions, bson.M{"phase": t.from})
}

// update is t's write: a $set of the new phase and fields, and other operators such as $unset.
// What is left of a deleted signal keeps its phase, on which its hold depends.
func (t transition) update(fields, operators bson.M) bson.M {
	return expr.Merge(operators, bson.M{"$set": expr.Merge(fields, bson.M{"phase": cmp.Or(t.to, t.from)})})
}
