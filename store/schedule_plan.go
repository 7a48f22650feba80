package store

import (
	"slices"
	"time"

	"github.com/signal-spindle/spindle/internal/cron"
	"github.com/signal-spindle/spindle/store/internal/db"
)

const (
	// missedAfter is how late a tick may be and not be missed. It outlasts a change of leader.
	missedAfter = time.Minute
	// mostTicksCounted bounds the work of one plan after a long outage. The next plan goes on from there.
	mostTicksCounted = 100_000
	// mostSpans bounds a backlog in the document. One outage takes one span, however long it is.
	mostSpans = 1000
	// A backlog's run is looked at soon at first, and less often as it goes on.
	soonestLook, latestLook = 50 * time.Millisecond, 10 * time.Second
)

// A schedulePlan is what is to become of one schedule's due ticks. Making one reads and writes nothing.
type schedulePlan struct {
	doc       *scheduleDocument
	timetable cron.Timetable
	now       time.Time

	// state and checkAt replace those of doc.
	state   scheduleState
	checkAt time.Time
	// signals are stored with them.
	signals []occurrence
}

// planTicks applies d's policies. unended has the ids of those of its runs that still go on.
func planTicks(d *scheduleDocument, timetable cron.Timetable, now time.Time, unended map[string]bool, newID func() string) *schedulePlan {
	p := &schedulePlan{doc: d, timetable: timetable, now: now, state: d.State}
	st := &p.state
	st.Trouble, st.Backlog = "", slices.Clone(st.Backlog)
	st.Runs = slices.DeleteFunc(slices.Clone(st.Runs), func(id string) bool { return !unended[id] })
	exclusive := d.Spec.Overlap == OverlapSkip

	switch tick := p.takeDue(); {
	case tick.IsZero():
	case exclusive && len(st.Runs) > 0:
		st.Overlapped++
	default:
		p.fire(tick, newID())
	}

	waits := unended[st.BacklogSignal] || exclusive && len(st.Runs) > 0
	if len(st.Backlog) > 0 && !waits {
		st.BacklogSignal, st.RanAt = newID(), now
		p.fire(p.takeFromBacklog(), st.BacklogSignal)
	}

	p.checkAt = latestOf(st.NextAt, now.Add(time.Millisecond))
	if look := now.Add(min(max(now.Sub(st.RanAt)/2, soonestLook), latestLook)); len(st.Backlog) > 0 && look.Before(p.checkAt) {
		p.checkAt = look
	}
	return p
}

// takeDue deals with the due ticks that are missed, and returns the one to fire now, or zero.
func (p *schedulePlan) takeDue() time.Time {
	st, spec := &p.state, p.doc.Spec
	due := st.takeThrough(p.timetable, p.now)
	if due.Count == 0 {
		return time.Time{}
	}
	isLatest := st.NextAt.After(p.now)
	inTime := isLatest && p.now.Sub(due.Last) <= missedAfter

	// Where runs must not overlap, a tick that meets a backlog joins it, or else catching up would cost ticks.
	joinsBacklog := !inTime || spec.Overlap == OverlapSkip && (due.Count > 1 || len(st.Backlog) > 0)
	switch {
	case spec.Missed == MissedAll && joinsBacklog:
		p.addToBacklog(due)
	case spec.Missed == MissedAll && due.Count > 1:
		p.addToBacklog(due.withoutLast(p.timetable))
		return due.Last
	case inTime, spec.Missed == MissedOnce && isLatest:
		st.Missed += due.Count - 1
		return due.Last
	default:
		st.Missed += due.Count
	}
	return time.Time{}
}

// takeThrough moves NextAt past the ticks that are due at now, and returns them.
func (st *scheduleState) takeThrough(timetable cron.Timetable, now time.Time) tickSpan {
	due := tickSpan{First: st.NextAt}
	for !st.NextAt.IsZero() && !st.NextAt.After(now) && due.Count < mostTicksCounted {
		due.Last, st.Through, st.NextAt = st.NextAt, st.NextAt, timetable.Next(st.NextAt)
		due.Count++
	}
	return due
}

// withoutLast needs a span of two ticks or more.
func (span tickSpan) withoutLast(timetable cron.Timetable) tickSpan {
	shorter := tickSpan{First: span.First, Last: span.First, Count: span.Count - 1}
	for range shorter.Count - 1 {
		shorter.Last = timetable.Next(shorter.Last)
	}
	return shorter
}

func (p *schedulePlan) addToBacklog(due tickSpan) {
	st := &p.state
	switch last := len(st.Backlog) - 1; {
	case last >= 0 && p.timetable.Next(st.Backlog[last].Last).Equal(due.First):
		st.Backlog[last].Last = due.Last
		st.Backlog[last].Count += due.Count
	case len(st.Backlog) < mostSpans:
		st.Backlog = append(st.Backlog, due)
	default:
		st.Missed += due.Count
	}
}

func (p *schedulePlan) takeFromBacklog() time.Time {
	span := &p.state.Backlog[0]
	tick := span.First
	span.First = p.timetable.Next(tick)
	span.Count--
	if span.Count <= 0 || span.First.After(span.Last) { // new zone data can leave a span fewer ticks
		p.state.Backlog = p.state.Backlog[1:]
	}
	return tick
}

func (p *schedulePlan) fire(tick time.Time, id string) {
	p.state.Fired++
	p.run(p.doc.request(tick), tick, id)
}

// run adds a signal to the plan. Its id is fixed now, since the schedule is written first.
func (p *schedulePlan) run(req Request, at time.Time, id string) {
	st := &p.state
	st.LastAt, st.LastSignal = at, id
	st.Runs = append(slices.Clip(st.Runs), id)
	st.Runs = st.Runs[max(0, len(st.Runs)-db.ListLength):]
	if p.doc.Spec.Overlap == OverlapSkip {
		st.RanAt = p.now
	}
	p.signals = append(p.signals, occurrence{Request: req.withDefaults(), result: new(Result), ticket: ticket{id: id, at: p.now}})
}

// adopt makes the plan refer to the signal that a tick already has, in place of the one it meant to make.
func (p *schedulePlan) adopt(o occurrence) {
	swap := func(id *string) {
		if *id == o.ticket.id {
			*id = o.result.ID
		}
	}
	swap(&p.state.LastSignal)
	swap(&p.state.BacklogSignal)
	for i := range p.state.Runs {
		swap(&p.state.Runs[i])
	}
}

// outcome says what the plan did, once it is stored.
func (p *schedulePlan) outcome() ScheduleFiring {
	was := p.doc.State
	f := ScheduleFiring{Name: p.doc.Name, Queue: p.doc.Spec.Queue, Missed: p.state.Missed - was.Missed, Overlapped: p.state.Overlapped - was.Overlapped}
	for _, o := range p.signals {
		if !o.result.Duplicate {
			f.Fired++
			f.Late = max(f.Late, p.now.Sub(o.scheduledFor))
		}
	}
	return f
}

func latestOf(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }
