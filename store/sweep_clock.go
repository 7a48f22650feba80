package store

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A clockStep is a jump of the database's clock.
type clockStep struct {
	// by is negative for a step back.
	by time.Duration
	// The step came between these two times of the new clock. notBefore is zero if that is unknown.
	notBefore, at time.Time
	// noticed is at, by the local clock.
	noticed time.Time
	// corrects says that it is a step back which undoes one forward. Times from before both are right again.
	corrects bool
	// peak is the latest time that the clock had stepped back from, before this step.
	peak time.Time
}

// oldTime is what the clock would have shown when the step was noticed.
func (step clockStep) oldTime() time.Time { return step.at.Add(-step.by) }

// latestBefore is the latest time that the clock can have stamped before the step.
func (step clockStep) latestBefore() time.Time { return latestOf(step.oldTime(), step.peak) }

// latestShown is the latest time that it had shown once it had stepped.
func (step clockStep) latestShown() time.Time { return latestOf(step.at, step.peak) }

// clockSteps holds the steps that a sweep must still allow for.
type clockSteps struct {
	// forward steps make claims look older than they are. The reclaim rule subtracts them.
	forward []clockStep
	// back steps put stored times in the future. A sweep moves those times, and is then done with them.
	back []clockStep
	// peak is the latest time that the clock has stepped back from. It outlasts the mending, which moves no startedAt.
	peak time.Time
	// steppedBack is when it last stepped back, by the local clock.
	steppedBack time.Time
}

const (
	// maxSteps bounds each list.
	maxSteps = 16
	// stepsMatter outlasts the longest timeout.
	stepsMatter = 25 * time.Hour
)

// note adds a step, unless it is of zero, and drops those that no longer matter.
func (c *clockSteps) note(step clockStep) {
	c.forward = slices.DeleteFunc(c.forward, func(s clockStep) bool { return time.Since(s.noticed) > stepsMatter })
	if time.Since(c.steppedBack) > stepsMatter {
		c.peak = time.Time{}
	}
	appendStep := func(steps []clockStep) []clockStep { return append(steps[max(0, len(steps)+1-maxSteps):], step) }
	switch {
	case step.by > 0:
		step.peak = c.peak
		c.forward = appendStep(c.forward)
	case step.by < 0:
		step.corrects = len(c.forward) > 0
		c.back, c.peak, c.steppedBack = appendStep(c.back), latestOf(c.peak, step.oldTime()), step.noticed
		c.undoForward(-step.by)
	}
}

// undoForward takes a step back off the latest steps forward, since it is often their correction.
func (c *clockSteps) undoForward(back time.Duration) {
	for back > 0 && len(c.forward) > 0 {
		last := &c.forward[len(c.forward)-1]
		if last.by > back {
			last.by, last.at = last.by-back, last.at.Add(-back)
			return
		}
		back, c.forward = back-last.by, c.forward[:len(c.forward)-1]
	}
}

func (c *clockSteps) clone() clockSteps {
	return clockSteps{slices.Clone(c.forward), slices.Clone(c.back), c.peak, c.steppedBack}
}

func (c *clockSteps) forgetMended(mended []clockStep) {
	c.back = slices.DeleteFunc(c.back, func(s clockStep) bool { return slices.Contains(mended, s) })
}

// byClockOf is the pipeline expression for now, less each step forward for which field is no later than its limit.
func (c *clockSteps) byClockOf(field string, limit func(clockStep) time.Time, now bson.M) bson.M {
	for _, step := range c.forward {
		stampedBefore := bson.M{"$lte": bson.A{field, limit(step).Add(db.ClockTolerance)}}
		now = bson.M{"$subtract": bson.A{now, expr.If(stampedBefore, step.by.Milliseconds(), 0)}}
	}
	return now
}

// mendingTakes bounds the next step, which must not hold up reclaims. Later sweeps go on with it.
const mendingTakes = 5 * time.Second

// mendStepsBack moves the times that a step back has left in the future.
func (s *sweep) mendStepsBack(ctx context.Context) error {
	deadline := time.Now().Add(mendingTakes)
	for _, step := range s.steps.back {
		// Each process stamps new signals by the old clock until it reads the new one.
		pace.Sleep(ctx, time.Until(step.noticed.Add(db.ReadingLasts)))
		clocks, err := s.db.ReadClocks(ctx)
		if err != nil {
			return err
		}
		m := mending{sweep: s, step: step, now: clocks.Time}
		hidden := m.hidden()
		done := clocks.Skew == 0 // or the mongos has yet to step too
		for _, p := range []paging{
			{index: schema.Ready, filter: expr.Merge(hidden, bson.M{"phase": Pending, "parked": false}), write: m.makeDue},
			{index: schema.TargetLine, filter: expr.Merge(hidden, bson.M{"phase": Pending, "parked": true, "target": bson.M{"$gt": ""}}), write: m.makeDue},
			{index: schema.ByPhase, filter: expr.Merge(hidden, bson.M{"phase": Waiting}), write: m.makeDue},
			{index: schema.ByPhase, filter: heardFromTheFuture(), write: m.restamp},
		} {
			p.write, p.deadline = s.unlessLocked(p.write), deadline
			whole, pagingErr := s.writeEach(ctx, p)
			done, err = done && whole, errors.Join(err, pagingErr)
		}
		if err != nil {
			return err
		}
		if done {
			s.mended = append(s.mended, step)
		}
	}
	return nil
}

// A mending undoes the harm of one step back.
type mending struct {
	*sweep
	step clockStep
	now  time.Time
}

// hidden matches the signals that were due by the old clock, and are not by the new. One that was
// submitted or has failed since the step was given its delay by the new clock, and keeps it. So does any
// that has been snoozed, since a snooze does not record when it was.
func (m mending) hidden() bson.M {
	// A step that nobody saw is known only by the last sweep before it, and signals came after that.
	const unseen = time.Minute
	lastEnding := bson.M{"$last": expr.If(bson.M{"$isArray": "$history"}, "$history.at", bson.A{})}
	timedAt := bson.M{"$ifNull": bson.A{lastEnding, "$createdAt"}}
	timedSinceStep := expr.And(bson.M{"$gt": bson.A{timedAt, m.step.notBefore}}, expr.Reached(timedAt))
	wasDue := bson.M{"$lte": bson.A{"$runAt", bson.M{"$max": bson.A{m.step.oldTime(), timedAt}}}}
	timedBeforeBoth := expr.And(m.step.corrects, expr.Reached(timedAt))
	return bson.M{
		"runAt": bson.M{"$gt": m.now, "$lte": m.step.oldTime().Add(unseen)},
		"$expr": expr.And(wasDue, expr.Not(expr.Or(expr.Reached("$runAt"), timedSinceStep, timedBeforeBoth, "$snoozes"))),
	}
}

// makeDue moves a signal's time by the step, so that it keeps its place and its age.
func (m mending) makeDue(ctx context.Context, d *document) (written bool, err error) {
	runAt := slices.MinFunc([]time.Time{d.RunAt.Add(m.step.by), m.now}, time.Time.Compare)
	return m.db.UpdateOne(ctx, d.where(bson.M{"runAt": d.RunAt}), bson.M{"$set": bson.M{"runAt": runAt}})
}

// heardFromTheFuture matches the claims that have had no heartbeat since a step back. If their
// worker is dead, they would not be reclaimed until the clock had caught up.
func heardFromTheFuture() bson.M {
	return bson.M{"phase": Processing, "$expr": expr.And(
		expr.IsA("$claimedAt", "date"), bson.M{"$gt": bson.A{"$claimedAt", expr.FromNow(db.ClockTolerance)}})}
}

// restamp treats a claim as if its last heartbeat had come just now, which is never too early. Its
// timeout stays: a live worker may be relying on that, by an acknowledgement of either clock.
func (m mending) restamp(ctx context.Context, d *document) (written bool, err error) {
	return m.db.UpdateOne(ctx, d.where(bson.M{"phase": Processing, "claimedAt": d.ClaimedAt}), bson.M{"$currentDate": bson.M{"claimedAt": true}})
}
