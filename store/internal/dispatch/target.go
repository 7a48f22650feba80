package dispatch

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A unique index over the Processing signals of each target is all that exclusion
// needs. The target files only make it cheap: picks read past a short line, and park a long
// one, which takes its waiters out of the claim index until they are unparked one at a time.
//
// No waiter is forgotten, because each side writes and then reads. Whoever parks
// then looks for the target's spin, and whoever ends a spin then looks for parked
// signals, so at least one sees the other. The sweep repairs a crash in between.

func targetIn(targets []string) bson.M { return bson.M{"$gt": "", "$in": targets} }

var anyTarget = bson.M{"$gt": ""}

func lanesOf(targets []string) bson.M {
	lanes := seq.Map(targets, func(target string) int { return schema.LaneOf(target) })
	return expr.In(slices.Compact(slices.Sorted(slices.Values(lanes))))
}

func targetsOf(raws []bson.Raw) []string {
	return seq.Map(raws, func(raw bson.Raw) string { return db.StringAt(raw, "target") })
}

// setWaitersAside goes through candidates until it has as many as are wanted that have their
// target to themselves. It returns those, and the waiters that it passed.
//
// It asks the unique index about every target that it returns, and so fails if that is missing.
func (p *pick) setWaitersAside(ctx context.Context, candidates []Candidate) (free, waiters []Candidate, err error) {
	taken, asked := map[string]bool{}, map[string]bool{"": true}
	for _, target := range p.reserved {
		taken[target], asked[target] = true, true
	}
	for i, c := range candidates {
		if len(free) >= p.want.Max {
			break
		}
		if !asked[c.Target] {
			busy, err := p.busyTargets(ctx, p.q.name, nextTargets(candidates[i:], asked, max(2*p.want.Max, len(asked))))
			if err != nil {
				return nil, nil, err
			}
			maps.Copy(taken, busy)
		}
		if c.Target != "" && taken[c.Target] {
			waiters = append(waiters, c)
			continue
		}
		taken[c.Target] = true
		free = append(free, c)
	}
	return free, waiters, nil
}

// nextTargets returns the first n targets of candidates that are not in asked, and adds them to it.
func nextTargets(candidates []Candidate, asked map[string]bool, n int) (targets []string) {
	for _, c := range candidates {
		if len(targets) == n {
			break
		}
		if !asked[c.Target] {
			targets, asked[c.Target] = append(targets, c.Target), true
		}
	}
	return targets
}

// worthParking returns the targets whose waiters are to be parked. Picks go on reading past the rest.
//   - If nothing was picked, all are, since they would wake idle claimers in vain.
//   - If they fill the page, all are, since they hide other signals.
//   - If groups have limits, all are, since they would fill every page of their groups' lines.
//   - One of a higher priority than was picked is, since it would send every pick to the top.
//   - One whose line is parked already is, since it could overtake that line.
func (p *pick) worthParking(ctx context.Context, read page, picked []Candidate) ([]string, error) {
	all := len(picked) == 0 || p.want.Groups != nil || read.full && len(read.free) < p.want.Max
	var inTheWay, others []string
	for _, c := range read.waiters {
		if all || c.Priority > picked[len(picked)-1].Priority {
			inTheWay = append(inTheWay, c.Target)
		} else {
			others = append(others, c.Target)
		}
	}
	withLines, err := p.withParked(ctx, p.q.name, others)
	return distinctNames(append(inTheWay, withLines...)), err
}

// updatePassed finds the targets whose waiters a pick reads past, so that it need not wait for their
// parking. While none is under way there are none, and a pick meets the waiters that are to be parked.
func (d *Dispatcher) updatePassed(ctx context.Context, q *queueState) error {
	var passed []string
	if q.parking.isUnderWay() {
		reserved := q.reservedTargets()
		busy, err := d.allBusyTargets(ctx, q.name)
		if err != nil {
			return err
		}
		passed = distinctNames(append(busy, reserved...))
	}
	if len(q.passed) == 0 && len(passed) > 0 {
		q.backlog.forget() // it begins among the waiters, where a read may find nothing else of its priority
	}
	freed := slices.DeleteFunc(q.passed, func(target string) bool {
		_, stillPassed := slices.BinarySearch(passed, target)
		return stillPassed
	})
	q.passed = passed
	if len(freed) == 0 {
		return nil
	}
	waiter, err := d.db.ReadAll(ctx, schema.TargetLine, Ready(q.name, bson.M{"target": targetIn(freed)}), db.Project("_id").SetLimit(1))
	if err != nil || len(waiter) > 0 {
		q.backlog.forget() // it may begin behind that one
	}
	return err
}

// allBusyTargets returns the targets that have a signal in Processing, up to maxNames.
func (d *Dispatcher) allBusyTargets(ctx context.Context, queue string) ([]string, error) {
	spinning, err := d.db.ReadAll(ctx, schema.TargetLock,
		bson.M{"queue": queue, "target": anyTarget, "phase": schema.Processing}, db.Project("target").SetLimit(maxNames))
	return targetsOf(spinning), err
}

// busyTargets returns those of targets that have a signal in Processing.
func (d *Dispatcher) busyTargets(ctx context.Context, queue string, targets []string) (map[string]bool, error) {
	spinning, err := d.db.ReadAll(ctx, schema.TargetLock,
		bson.M{"queue": queue, "lane": lanesOf(targets), "target": targetIn(targets), "phase": schema.Processing}, db.Project("target"))
	return setOf(targetsOf(spinning)), err
}

// WakeTargets lets the next waiter of each of these targets be claimed, if the target is free.
func (d *Dispatcher) WakeTargets(ctx context.Context, queue string, targets []string) error {
	d.ifKnown(queue, func(q *queueState) {
		if q.parking.isUnderWay() { // a pick may have read past waiters that are not parked
			q.notify()
		}
	})
	withLines, err := d.withParked(ctx, queue, targets)
	if err != nil {
		return err
	}
	return d.wake(ctx, queue, withLines)
}

// withParked returns those of targets that have parked signals.
func (d *Dispatcher) withParked(ctx context.Context, queue string, targets []string) (all []string, err error) {
	for rest := distinctNames(targets); len(rest) > 0 && err == nil; {
		var found []string
		found, rest, err = d.findSome(ctx, schema.TargetLine, "target", rest, bson.M{"parked": true, "phase": schema.Pending, "queue": queue})
		all = append(all, found...)
	}
	return all, err
}

// wake is unparkFirst, but leaves the targets whose first waiter is locked to be tried again in the background.
func (d *Dispatcher) wake(ctx context.Context, queue string, targets []string) error {
	locked, err := d.unparkFirst(ctx, queue, targets, nil)
	d.park(queue, locked)
	return err
}

// unparkFirst puts the first waiter of each free target that meets conditions back in the claim index.
// If it is there already nothing changes, so a repeat does no harm. It returns the targets whose first
// waiter a transaction has locked. Their lines keep their order, and so stand still until that ends.
func (d *Dispatcher) unparkFirst(ctx context.Context, queue string, targets []string, conditions bson.M) (locked []string, err error) {
	ctx = db.WithoutSession(ctx)
	var mu sync.Mutex
	for some := range slices.Chunk(targets, maxNames) {
		busy, readErr := d.busyTargets(ctx, queue, some)
		if readErr != nil {
			return locked, readErr
		}
		free := slices.DeleteFunc(slices.Clone(some), func(target string) bool { return busy[target] })
		err = cmp.Or(err, db.ForEachParallel(free, func(_ int, target string) error {
			err := d.unparkFirstOf(ctx, queue, target, conditions)
			if !errors.Is(err, db.ErrHeldUp) {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			locked = append(locked, target)
			return nil
		}))
	}
	return locked, err
}

func (d *Dispatcher) unparkFirstOf(ctx context.Context, queue, target string, conditions bson.M) error {
	line := Ready(queue, expr.Merge(conditions, bson.M{"parked": expr.In([]bool{false, true}), "lane": schema.LaneOf(target), "target": target}))
	err := d.db.UnlessHeldUp(ctx, db.Load{Signals: 1}, func(ctx context.Context) error {
		ctx, done := d.db.WithDeadline(ctx)
		defer done()
		return d.db.Signals.FindOneAndUpdate(ctx, line, bson.M{"$set": bson.M{"parked": false}},
			options.FindOneAndUpdate().SetHint(schema.TargetLine).SetSort(ClaimOrder).SetProjection(bson.M{"_id": 1})).Err()
	})
	if errors.Is(err, mongo.ErrNoDocuments) {
		return nil
	}
	if err == nil {
		d.Requeued(queue)
	}
	return err
}
