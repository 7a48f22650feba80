package store

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/internal/cron"
)

// ErrNoSchedule means that no schedule has the name.
var ErrNoSchedule = errors.New("no such schedule")

// A Schedule makes a signal at each of its ticks. A distributor must be running for that.
type Schedule struct {
	// Name is up to 128 of A-Z a-z 0-9 . _ -.
	Name string
	// Cron is five fields, six with the seconds first, or a form such as @daily. A time that a clock
	// change skips fires at the end of the gap, and one that it repeats fires the first time.
	// An expression that takes in every hour of the day follows real time instead.
	Cron string
	// Every, in place of Cron, is a whole number of seconds. The ticks are its multiples since the Unix epoch.
	Every time.Duration
	// Zone is the IANA name of the time zone that Cron is read in. The default is UTC.
	Zone string
	// Missed says what becomes of ticks that were not fired in time. The default is [MissedOnce].
	Missed MissedPolicy
	// Overlap says what becomes of a tick while an earlier run goes on. The default is [OverlapSkip].
	Overlap OverlapPolicy
	// Request is what each tick submits. It cannot have a fixed time, an idempotency
	// key, a trace context, a fingerprint, or a field that needs a fingerprint.
	Request Request
}

// A MissedPolicy says what becomes of missed ticks. A tick is missed if it has
// not been fired within a minute, or by the time that the next one is due.
type MissedPolicy string

// The policies for missed ticks.
const (
	// MissedOnce fires only the latest tick that is due.
	MissedOnce MissedPolicy = "once"
	// MissedAll fires them all in order, each when the run of the one before has ended.
	MissedAll MissedPolicy = "all"
	// MissedSkip fires none of them.
	MissedSkip MissedPolicy = "skip"
)

// An OverlapPolicy says what becomes of a tick while an earlier run is Waiting, Pending or Processing.
type OverlapPolicy string

// The policies for overlapping ticks.
const (
	// OverlapSkip counts the tick, and makes no signal.
	OverlapSkip OverlapPolicy = "skip"
	// OverlapAllow makes its signal all the same.
	OverlapAllow OverlapPolicy = "allow"
)

// A ScheduleStatus is a stored schedule, with its defaults filled in, and what it has done.
// Each tick outside a pause is counted in one of Fired, MissedTicks, Overlapped and Backlog.
type ScheduleStatus struct {
	Schedule
	// Paused says that it has no ticks until it is resumed.
	Paused bool
	// NextAt is its next tick, or zero while it is paused.
	NextAt time.Time
	// LastAt is the tick that made LastSignal, or when [Store.RunSchedule] did.
	LastAt time.Time
	// LastSignal identifies the last signal that it made.
	LastSignal string
	// Fired counts the ticks that made a signal.
	Fired int64
	// MissedTicks counts those that were missed, and will make none.
	MissedTicks int64
	// Overlapped counts those that [OverlapSkip] dropped.
	Overlapped int64
	// Backlog counts those that wait their turn under [MissedAll].
	Backlog int64
	// ExtraRuns counts the runs that [ActionRunSchedule] made, which are no ticks.
	ExtraRuns int64
	// Trouble says why it could not fire at the last try, if it could not. It is tried again.
	Trouble string
}

const (
	defaultZone = "UTC"
	// maxTicks bounds one call of [Schedule.Ticks].
	maxTicks = 10_000
)

// Validate returns an [*InvalidError] if [Store.SetSchedule] would refuse s.
func (s Schedule) Validate() error {
	_, err := s.check()
	return err
}

// Ticks returns the first n ticks after from, in UTC, for n up to 10,000. It reads only Cron, Every and Zone.
func (s Schedule) Ticks(from time.Time, n int) ([]time.Time, error) {
	timetable, err := s.timetable()
	if err = cmp.Or(err, checkTime("from", from)); err != nil {
		return nil, err
	}
	if n < 1 || n > maxTicks {
		return nil, invalid("count", "must be from 1 to %d, not %d", maxTicks, n)
	}
	ticks := make([]time.Time, n)
	for i := range ticks {
		from = timetable.Next(from)
		if from.Year() > 9999 {
			return nil, invalid("count", "reaches past the year 9999")
		}
		ticks[i] = from
	}
	return ticks, nil
}

func (s Schedule) withDefaults() Schedule {
	s.Cron = strings.Join(strings.Fields(s.Cron), " ")
	s.Zone, s.Missed, s.Overlap = cmp.Or(s.Zone, defaultZone), cmp.Or(s.Missed, MissedOnce), cmp.Or(s.Overlap, OverlapSkip)
	s.Request = s.Request.withDefaults()
	return s
}

// check returns the timetable of a schedule that is valid.
func (s Schedule) check() (cron.Timetable, error) {
	timetable, err := s.timetable()
	return timetable, cmp.Or(checkScheduleName(s.Name), err, s.withDefaults().checkPolicies(), checkRepeatable(s.Request), s.Request.Validate())
}

func (s Schedule) timetable() (cron.Timetable, error) {
	zone, err := cron.LoadZone(cmp.Or(s.Zone, defaultZone))
	switch {
	case err != nil:
		return nil, invalid("zone", "%v", err)
	case s.Cron == "" && s.Every == 0:
		return nil, invalid("cron", "is required, unless every is given")
	case s.Cron != "" && s.Every != 0:
		return nil, invalid("every", "replaces cron: give only one of them")
	case s.Cron != "":
		return parseCron(s.Cron, zone)
	case s.Every < time.Second || s.Every > maxSpan || s.Every%time.Second != 0:
		return nil, invalid("every", "must be a whole number of seconds, from 1s to 100 years, not %v", s.Every)
	case zone != time.UTC:
		return nil, invalid("zone", "has no effect on an interval: leave it out, or use cron")
	}
	return cron.Every(s.Every), nil
}

func parseCron(text string, zone *time.Location) (cron.Timetable, error) {
	if err := checkName("cron", text); err != nil {
		return nil, err
	}
	timetable, err := cron.Parse(text, zone)
	if err != nil {
		return nil, invalid("cron", "%.60q %v", text, err)
	}
	return timetable, nil
}

func (s Schedule) checkPolicies() error {
	switch {
	case s.Missed != MissedOnce && s.Missed != MissedAll && s.Missed != MissedSkip:
		return invalid("missed", "must be once, all or skip, not %.40q", s.Missed)
	case s.Overlap != OverlapSkip && s.Overlap != OverlapAllow:
		return invalid("overlap", "must be skip or allow, not %.40q", s.Overlap)
	}
	return nil
}

func checkScheduleName(name string) error {
	switch {
	case checkQueue(name) != nil:
		return invalid("name", "must be 1 to %d of A-Z a-z 0-9 . _ -, not %.40q", maxQueueBytes, name)
	case name == "." || name == "..":
		return invalid("name", "cannot be %q, which a URL's path cannot carry", name)
	}
	return nil
}

// checkRepeatable refuses the fields that cannot hold for tick after tick.
func checkRepeatable(r Request) error {
	const needsFingerprint = "it needs a fingerprint, which a tick never has"
	for _, f := range []struct {
		given      bool
		field, why string
	}{
		{r.OncePerIncident, "oncePerIncident", needsFingerprint},
		{r.RunAgain, "runAgain", needsFingerprint},
		{r.Cooldown != 0, "cooldown", needsFingerprint},
		{r.Fingerprint != "", "fingerprint", "a tick could be absorbed or blocked; overlap or a target keeps runs apart"},
		{!r.OccurredAt.IsZero(), "occurredAt", "each signal has its tick's time as scheduledFor"},
		{!r.RunAt.IsZero(), "runAt", "the ticks say when to run"},
		{!r.StartBy.IsZero(), "startBy", "it is one fixed time; use startWithin"},
		{r.IdempotencyKey != "", "idempotencyKey", "each tick has a key of its own"},
		{len(r.After) > 0, "after", "every run would wait for the same signals; let the run submit follow-ups"},
		{r.AfterFailure, "afterFailure", "it needs after, which a tick never has"},
		{r.Ref != "", "ref", "a tick is in no batch"},
		{r.Traceparent != "", "traceparent", "every run would join one trace"},
	} {
		if f.given {
			return invalid(f.field, "cannot be part of a schedule: %s", f.why)
		}
	}
	return nil
}
