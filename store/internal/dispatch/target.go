package dispatch

import (
	"context"
	"errors"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A unique index over the Processing signals of each target is all that exclusion
// needs. This file only makes it cheap: it parks a busy target's waiters, which
// takes them out of the claim index, and unparks them one at a time.
//
// No waiter is forgotten, because each side writes and then reads. Whoever parks
// then looks for the target's spin, and whoever ends a spin then looks for parked
// signals, so at least one sees the other. The sweep repairs a crash in between.

func targetIn(targets []string) bson.M { return bson.M{"$gt": "", "$in": targets} }

// distinctTargets sorts targets in place, and leaves out repeats and "".
func distinctTargets(targets []string) []string {
	slices.Sort(targets)
	return slices.DeleteFunc(slices.Compact(targets), func(target string) bool { return target == "" })
}

// parkWaiters returns the candidates that have their target to themselves. It
// parks the others, with all that are due behind them, and lists their targets.
//
// It asks which targets are busy only while claims keep running into busy ones.
// Otherwise the unique index is the cheaper way to find out.
func (d *Dispatcher) parkWaiters(ctx context.Context, q *queueState, began snapshot, candidates []Candidate) (free []Candidate, parked []string, err error) {
	targets := distinctTargets(seq.Map(candidates, func(c Candidate) string { return c.Target }))
	if len(targets) == 0 {
		return candidates, nil, nil
	}
	taken := map[string]bool{}
	if q.checkTargets.Load() {
		taken, err = d.busyTargets(ctx, q.name, targets)
		if err != nil {
			return nil, nil, err
		}
		q.checkTargets.Store(len(taken) > 0)
	}
	spared := []string{}
	for id, target := range began.reserved {
		taken[target], spared = true, append(spared, id)
	}
	crowded := map[string]bool{}
	for _, c := range candidates {
		if c.Target != "" && taken[c.Target] {
			crowded[c.Target] = true
			continue
		}
		taken[c.Target] = true
		free, spared = append(free, c), append(spared, c.ID)
	}
	if len(crowded) == 0 {
		return free, nil, nil
	}

	parked = slices.Collect(maps.Keys(crowded))
	ctx, done := d.db.WithDeadline(ctx)
	defer done()
	_, err = d.db.Signals.UpdateMany(ctx, Ready(q.name, bson.M{"target": targetIn(parked), "_id": bson.M{"$nin": spared}}),
		bson.M{"$set": bson.M{"parked": true}}, options.UpdateMany().SetHint(schema.TargetLine))
	return free, parked, err
}

// busyTargets returns those of targets that have a signal in Processing.
func (d *Dispatcher) busyTargets(ctx context.Context, queue string, targets []string) (map[string]bool, error) {
	lanes := seq.Map(targets, func(target string) int { return schema.LaneOf(target) })
	spinning, err := d.db.ReadAll(ctx, schema.TargetLock,
		bson.M{"queue": queue, "lane": expr.In(lanes), "target": targetIn(targets), "phase": schema.Processing}, db.Project("target"))
	busy := map[string]bool{}
	for _, raw := range spinning {
		busy[db.StringAt(raw, "target")] = true
	}
	return busy, err
}

// WakeTargets lets the next waiter of each of these targets be claimed, if the target is free.
func (d *Dispatcher) WakeTargets(ctx context.Context, queue string, targets []string) error {
	return d.wakeMatching(ctx, queue, targetIn(distinctTargets(targets)))
}

// WakeAllTargets is WakeTargets for every target that has parked signals.
func (d *Dispatcher) WakeAllTargets(ctx context.Context) error {
	anyTarget := bson.M{"$gt": ""}
	queues, err := d.db.Distinct(ctx, schema.TargetLine, "queue", bson.M{"parked": true, "phase": schema.Pending, "target": anyTarget})
	for _, queue := range queues {
		err = errors.Join(err, d.wakeMatching(ctx, queue, anyTarget))
	}
	return err
}

func (d *Dispatcher) wakeMatching(ctx context.Context, queue string, target bson.M) error {
	targets, err := d.db.Distinct(ctx, schema.TargetLine, "target",
		bson.M{"parked": true, "phase": schema.Pending, "queue": queue, "target": target})
	if err != nil {
		return err
	}
	return d.unparkFirst(ctx, queue, targets, nil)
}

// unparkFirst puts the first waiter of each free target that meets conditions back in the claim index.
// If it is there already nothing changes, so a repeat does no harm.
func (d *Dispatcher) unparkFirst(ctx context.Context, queue string, targets []string, conditions bson.M) error {
	if len(targets) == 0 {
		return nil
	}
	busy, err := d.busyTargets(ctx, queue, targets)
	if err != nil {
		return err
	}
	free := slices.DeleteFunc(slices.Clone(targets), func(target string) bool { return busy[target] })
	return db.ForEachParallel(free, func(_ int, target string) error {
		ctx, done := d.db.WithDeadline(ctx)
		defer done()
		err := d.db.Signals.FindOneAndUpdate(ctx,
			Ready(queue, expr.Merge(conditions, bson.M{"parked": expr.In([]bool{false, true}), "lane": schema.LaneOf(target), "target": target})),
			bson.M{"$set": bson.M{"parked": false}},
			options.FindOneAndUpdate().SetHint(schema.TargetLine).SetSort(ClaimOrder).SetProjection(bson.M{"_id": 1})).Err()
		if errors.Is(err, mongo.ErrNoDocuments) {
			return nil
		}
		d.Requeued(queue)
		return err
	})
}
