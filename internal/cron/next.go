package cron

import (
	"time"

	robfig "github.com/robfig/cron/v3"
)

type expression struct {
	spec *robfig.SpecSchedule
	zone *time.Location
}

// Next implements [Timetable].
func (e expression) Next(t time.Time) time.Time {
	t = t.UTC().Truncate(time.Second)
	const everyHour = 1<<24 - 1
	if e.spec.Hour&everyHour == everyHour {
		return e.nextInRealTime(t)
	}
	return e.nextOnce(t)
}

// nextInRealTime fires whenever the clock shows a reading that matches, even for the second time.
func (e expression) nextInRealTime(t time.Time) time.Time {
	for p := e.periodAt(t); ; p = e.periodAt(p.end) {
		tick := e.nextReading(t.Add(p.offset)).Add(-p.offset)
		if p.lastsPast(tick) {
			return tick
		}
		t = p.end.Add(-time.Second)
	}
}

// nextOnce fires when the clock first reaches or passes a reading that matches. So a skipped
// reading fires at the end of the gap, and a repeated one fires only the first time.
func (e expression) nextOnce(t time.Time) time.Time {
	p := e.periodAt(t)
	reached := t.Add(p.offset)
	if !p.start.IsZero() {
		before := p.start.Add(-time.Second)
		reached = later(reached, before.Add(e.periodAt(before).offset))
	}
	reading := e.nextReading(reached)
	for ; ; p = e.periodAt(t) {
		if tick := later(t, reading.Add(-p.offset)); p.lastsPast(tick) {
			return tick
		}
		t = p.end
	}
}

// nextReading returns the first reading that matches after this one, or zero if none ever does.
func (e expression) nextReading(after time.Time) time.Time {
	if next := e.spec.Next(after); !next.IsZero() {
		return next
	}
	// The library looks five years ahead, and leap days can be eight apart.
	return e.spec.Next(after.AddDate(4, 0, 0))
}

// A period is a span in which a zone's clock is not changed. A zero start or end is no bound.
type period struct {
	start, end time.Time
	offset     time.Duration
}

func (p period) lastsPast(t time.Time) bool { return p.end.IsZero() || t.Before(p.end) }

func (e expression) periodAt(t time.Time) period {
	local := t.In(e.zone)
	_, offset := local.Zone()
	start, end := local.ZoneBounds()
	if !end.IsZero() && !end.After(t) {
		// Where a zone goes by a yearly rule, ZoneBounds ends a leap year's last period a day early.
		end = t.Add(time.Hour)
	}
	return period{start.UTC(), end.UTC(), time.Duration(offset) * time.Second}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
