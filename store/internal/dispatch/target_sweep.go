package dispatch

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A line is the waiters of one target.
type line struct{ queue, target string }

func lineOf(raw bson.Raw) line { return line{db.StringAt(raw, "queue"), db.StringAt(raw, "target")} }

func (l line) compare(other line) int {
	return cmp.Or(cmp.Compare(l.queue, other.queue), cmp.Compare(l.target, other.target))
}

// namesOf returns the queues and the targets among lines.
func namesOf(lines []line) (queues, targets []string) {
	return distinctNames(seq.Map(lines, func(l line) string { return l.queue })), distinctNames(seq.Map(lines, func(l line) string { return l.target }))
}

// WakeAllTargets is WakeTargets for every target that has parked signals. It writes only where
// a line has been forgotten, and a few reads find those, however many targets and queues there are.
func (d *Dispatcher) WakeAllTargets(ctx context.Context) error {
	parked, err := d.frontsOfLines(ctx, bson.M{"parked": true, "queue": bson.M{"$gt": ""}, "target": anyTarget})
	if err != nil {
		return err
	}
	for some := range slices.Chunk(slices.SortedFunc(maps.Keys(parked), line.compare), maxNames) {
		forgotten, readErr := d.forgottenLines(ctx, some, parked)
		err = errors.Join(err, readErr)
		for queue, lines := range seq.GroupBy(forgotten, func(l line) string { return l.queue }) {
			_, targets := namesOf(lines)
			err = errors.Join(err, d.wake(ctx, queue, targets))
		}
	}
	return err
}

// forgottenLines returns those of lines whose target is free, and whose first waiter is parked.
func (d *Dispatcher) forgottenLines(ctx context.Context, lines []line, parked map[line]Place) ([]line, error) {
	queues, targets := namesOf(lines)
	spinning, err := d.db.ReadAll(ctx, schema.TargetLock,
		bson.M{"queue": expr.In(queues), "lane": lanesOf(targets), "target": targetIn(targets), "phase": schema.Processing}, db.Project("queue", "target"))
	busy := setOf(seq.Map(spinning, lineOf))
	free := slices.DeleteFunc(lines, func(l line) bool { return busy[l] })
	if err != nil || len(free) == 0 {
		return nil, err
	}

	now, err := d.db.Now(ctx)
	if err != nil {
		return nil, err
	}
	queues, targets = namesOf(free)
	ready, err := d.frontsOfLines(ctx, bson.M{"parked": false, "queue": expr.In(queues), "target": targetIn(targets), "runAt": bson.M{"$lte": now}})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(free, func(l line) bool {
		first, hasReady := ready[l]
		return hasReady && !parked[l].isBefore(first)
	}), nil
}

// linesPage bounds the waiters that one command of the sweep reads.
const linesPage = 10_000

// frontsOfLines returns the place of the first waiter that filter matches in each line.
// Each command goes on from the next line, so a long line costs a page at most.
func (d *Dispatcher) frontsOfLines(ctx context.Context, filter bson.M) (map[line]Place, error) {
	filter = expr.Merge(filter, bson.M{"phase": schema.Pending})
	fronts := map[line]Place{}
	for match, last := filter, (line{}); ; {
		page, err := db.Aggregate[bson.Raw](ctx, d.db, d.db.Signals, options.Aggregate().SetHint(schema.TargetLine).SetBatchSize(linesPage+1),
			bson.M{"$match": match},
			bson.M{"$sort": append(schema.Keys("queue", "target"), ClaimOrder...)},
			bson.M{"$limit": linesPage},
			bson.M{"$group": bson.M{
				"_id":      bson.M{"queue": "$queue", "target": "$target"},
				"priority": bson.M{"$first": "$priority"}, "runAt": bson.M{"$first": "$runAt"}, "waiters": bson.M{"$sum": 1},
			}})
		read, before := int64(0), last
		for _, row := range page {
			l := lineOf(row.Lookup("_id").Document())
			read += row.Lookup("waiters").AsInt64()
			if l.queue == "" || l.target == "" { // it is damaged
				continue
			}
			fronts[l] = placeOf(row)
			if l.compare(last) > 0 {
				last = l
			}
		}
		if err != nil || read < linesPage || last == before {
			return fronts, err
		}
		match = bson.M{"$or": bson.A{
			bson.M{"$and": bson.A{filter, bson.M{"queue": last.queue, "target": bson.M{"$gt": last.target}}}},
			bson.M{"$and": bson.A{filter, bson.M{"queue": bson.M{"$gt": last.queue}}}},
		}}
	}
}
