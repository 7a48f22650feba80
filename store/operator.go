package store

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"
)

// A Decision is what an operator wants done, and to what.
type Decision struct {
	// Action is required.
	Action Action

	// Filter selects the signals. It passes over those in review, unless it has IDs or
	// Review, or the action is only for reviews.
	Filter Filter
	// WithReviews takes those in review too, whatever the Filter.
	WithReviews bool
	// All allows an empty Filter, which selects every signal.
	All bool
	// Seen selects signals as the operator saw them, in place of Filter.IDs. One that
	// has changed since is skipped with [ErrChanged]. Either list selects nothing if it
	// is empty and not nil.
	Seen []Sighting
	// Queues are what [ActionPause], [ActionResume] and [ActionSetLimits] act on, in place of signals.
	Queues []string
	// Limits are what [ActionSetLimits] sets: see [Store.SetLimits].
	Limits Limits
	// Schedule is what [ActionSetSchedule] stores. The other actions on a schedule read only its Name.
	Schedule Schedule
	// SeenExtraRuns, unless it is nil, must still be [ScheduleStatus.ExtraRuns], or [ActionRunSchedule] is skipped with [ErrChanged].
	SeenExtraRuns *int64
	// Scope holds the actor to some queues. Naming another one gives [ErrOutOfScope].
	Scope Scope
	// Limit, if above zero, makes Act count the selection first. If that has more
	// signals, Act changes nothing and returns [ErrTooMany].
	Limit int

	// FromStart makes a retry forget the finished steps, once steps too, and the checkpoint and progress.
	FromStart bool
	// StepsDone names steps in doubt that did happen. A retry stores them as finished, with a null
	// result. It skips a signal in which one of them is not in doubt.
	StepsDone []string

	// Rerun lets the action run any at-most-once signal, or once step, again. Without it or Consent,
	// those are skipped with [ErrNoConsent].
	Rerun bool
	// Consent is the [Reruns.Consent] of a dry run, and allows one more spin of exactly
	// the signals that it found. If the selection now has others, or they have spun
	// since, Act changes nothing and returns [ErrChanged].
	Consent string

	// Actor says who decided, in up to 512 bytes. It is kept in [Signal.Actions] and in the audit trail.
	Actor string
	// Reason says why, in up to 512 bytes. It is kept with Actor.
	Reason string
	// DryRun changes nothing, and reports what would happen.
	DryRun bool
	// OnProgress, if set, is told the counts so far after each page of up to 1,000 signals. It
	// is called from Act's own goroutine, and Act waits for it.
	OnProgress func(Summary)
}

// Actions returns every action: those on signals, then on queues, then on schedules.
func Actions() []Action {
	return slices.Concat(slices.Sorted(maps.Keys(operations)), queueActions, scheduleActions)
}

// A Sighting is a signal as an operator saw it.
type Sighting struct {
	// ID is required.
	ID string
	// Fence, unless it is nil, must still be the signal's fence.
	Fence *int64
	// Phase, unless it is empty, must still be the signal's phase.
	Phase Phase
}

// Sighting returns s as it is seen now.
func (s Signal) Sighting() Sighting { return Sighting{s.ID, new(s.Fence), s.Phase} }

// A Report says what [Store.Act] did, or in a dry run would do.
type Report struct {
	Summary
	// Unconfirmed counts the signals or queues whose write got no answer, so that they may or may not have
	// changed. They are neither Changed nor Skipped. It is 0 unless Act returns an error.
	Unconfirmed int
	// Phases breaks the changed signals down by the phase that they were in.
	Phases map[Phase]int
	// AtMostOnce counts those of them that are at most once.
	AtMostOnce int
	// WithDependents counts those that others depend on. A cancel, a retry or a mark-done goes on to those others, which are not counted.
	WithDependents int
	// Queues names the queues that were changed.
	Queues []string
	// Counted has the changed signals as they stood before, up to [MaxCounted] of them. Give
	// that of a dry run as [Decision.Seen], to act on those and no others.
	Counted []Sighting
	// Refusal is why one of the skipped signals was skipped, or nil if none was. It
	// wraps [ErrNotFound], [ErrWrongPhase], [ErrActiveTwin], [ErrChanged], [ErrNoConsent] or [ErrSignalLocked].
	Refusal error
	// Reruns describes the signals that need consent to run again,
	// whether or not the action had it.
	Reruns Reruns
	// Schedule is how it stands after [ActionSetSchedule].
	Schedule ScheduleStatus
	// Run is the signal that [ActionRunSchedule] made.
	Run Result
}

// MaxCounted bounds [Report.Counted].
const MaxCounted = 20_000

// A Summary counts what an operator's action did.
type Summary struct {
	// Changed counts the signals, queues or schedules that were acted on.
	Changed int `json:"changed"`
	// Skipped counts those that were selected but left alone.
	Skipped int `json:"skipped"`
	// Reasons breaks Skipped down, the commonest first.
	Reasons []SkipReason `json:"reasons"`
}

// A SkipReason counts the signals that were skipped for one reason.
type SkipReason struct {
	// Reason is for people, and may change.
	Reason string `json:"reason"`
	// Count is at least 1.
	Count int `json:"count"`
}

// Act carries out an operator's decision. Every front end comes through here, so all
// have the same rules, and no change is stored without its entry for [Store.Audit]. It acts on each signal or queue alone: one that cannot be
// changed is skipped, and is no error. One that an open transaction has locked is left for
// last, and if it stays locked for [Config.OpTimeout], Act skips it and returns [ErrSignalLocked].
//
// The report is true even with an error: no signal has changed but those that it counts as
// Changed or Unconfirmed. If ctx is cancelled, Act begins no more writes, and gives those under
// way 2 seconds to be answered.
func (s *Store) Act(ctx context.Context, d Decision) (Report, error) {
	if err := d.Validate(); err != nil {
		return Report{Summary: summarize(0, nil)}, wrap(string(d.Action), err)
	}
	act, doing := s.actOnSignals, string(d.Action)
	switch {
	case d.Action.onQueues():
		act = s.actOnQueues
	case d.Action.onSchedule():
		act, doing = s.actOnSchedule, aboutSchedule(strings.TrimSuffix(doing, "-schedule"), d.Schedule.Name)
	}
	report, err := act(ctx, d)
	if !d.DryRun {
		s.operatorChanges.WithLabelValues(string(d.Action)).Add(float64(report.Changed))
		s.cfg.Logger.Debug().Str("action", string(d.Action)).Str("actor", d.Actor).Str("reason", d.Reason).
			Int("changed", report.Changed).Int("skipped", report.Skipped).Err(err).Msg("an operator acted")
	}
	return report, wrap(doing, err)
}

// Validate returns an [*InvalidError] if [Store.Act] would refuse d.
func (d Decision) Validate() error {
	if err := cmp.Or(checkName("actor", d.Actor), checkName("reason", d.Reason), d.validateSteps()); err != nil {
		return err
	}
	switch {
	case d.Action != ActionSetLimits && !d.Limits.IsZero():
		return invalid("Limits", "is only for %s", ActionSetLimits)
	case d.Action.onSchedule():
		return d.validateSchedule()
	case d.Schedule.Name != "":
		return invalid("Schedule", "is only for the actions on a schedule: use Filter.Schedule")
	case d.Action.onQueues():
		return d.validateQueues()
	}
	_, known := operations[d.Action]
	switch {
	case !known:
		return invalid("action", "must be one that Spindle knows, not %.40q", d.Action)
	case len(d.Queues) > 0:
		return invalid("Queues", "is only for the actions on queues: use Filter.Queue")
	case d.Seen != nil && d.Filter.IDs != nil:
		return invalid("Seen", "replaces Filter.IDs: give only one of them")
	case d.Seen == nil && d.Filter.IDs == nil && d.Filter.IsZero() && !d.All:
		return invalid("the filter", "is empty: say which signals to act on")
	case d.Limit < 0:
		return invalid("Limit", "must not be negative")
	}
	for _, seen := range d.Seen {
		if seen.Phase != "" && !slices.Contains(Phases(), seen.Phase) {
			return invalid("phase", "must be one of %v, not %.40q", Phases(), seen.Phase)
		}
	}
	return d.Filter.Validate()
}

// Allows reports whether action would change the signal as it stood when it was read.
// Use it to decide what to offer. [Store.Act] may still refuse, as for an active twin.
func (s Signal) Allows(action Action) bool {
	op, known := operations[action]
	if !known {
		return false
	}
	_, err := op.check(action, &s, time.Now())
	return err == nil && (op.changesNothing == nil || !op.changesNothing(&s))
}

// actOnID is Act for one signal, with a skip as its error. It returns the signal as it then stands.
func (s *Store) actOnID(ctx context.Context, action Action, id string) (Signal, error) {
	report, err := s.Act(ctx, Decision{Action: action, Filter: Filter{IDs: []string{id}}, Rerun: true})
	err = cmp.Or(err, wrap(string(action), report.Refusal))
	if err != nil {
		return Signal{}, err
	}
	return s.Get(ctx, id)
}

func (s *Store) actOnFilter(ctx context.Context, action Action, filter Filter, dryRun bool) (Summary, error) {
	report, err := s.Act(ctx, Decision{Action: action, Filter: filter, All: true, Rerun: true, DryRun: dryRun})
	return report.Summary, err
}

func summarize(changed int, skipped map[string]int) Summary {
	summary := Summary{Changed: changed, Reasons: []SkipReason{}}
	for reason, count := range skipped {
		summary.Skipped += count
		summary.Reasons = append(summary.Reasons, SkipReason{reason, count})
	}
	slices.SortFunc(summary.Reasons, func(a, b SkipReason) int { return cmp.Or(b.Count-a.Count, cmp.Compare(a.Reason, b.Reason)) })
	return summary
}
