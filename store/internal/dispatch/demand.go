package dispatch

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A Demand is what a claimer has room for.
type Demand struct {
	// Max bounds the signals in all.
	Max int
	// Bytes bounds their size, though the first always fits.
	Bytes int
	// Only is a condition on the signals that are read, or nil.
	Only bson.M
	// Admit is asked about each candidate that fits, in order.
	Admit func(Candidate) Admission
	// Room, unless it is nil, bounds those of each kind.
	Room interface {
		Full() []string
		Take(kind string) bool
	}
	// Limited says that the queue has limits or a throttle, and that the claimer has just found it running.
	Limited bool
	// Groups, unless it is nil, bounds those of each group.
	Groups GroupRoom
}

// An Admission says what to do with a candidate.
type Admission int

// The admissions.
const (
	Take Admission = iota
	Pass           // leave it, and go on to the next
	Stop           // leave it and all that follow
)

// conditions matches the signals that are wanted, and is nil if all are.
func (w Demand) conditions() bson.M {
	if w.Room == nil {
		return w.Only
	}
	var full bson.A
	for _, kind := range slices.Sorted(slices.Values(w.Room.Full())) { // so that the same kinds make an equal condition
		full = append(full, kind)
		if kind == "" {
			full = append(full, nil)
		}
	}
	if full == nil {
		return w.Only
	}
	return expr.Merge(w.Only, bson.M{"kind": bson.M{"$nin": full}})
}

// take returns the first of candidates that there is room for, and reserves that.
func (w Demand) take(candidates []Candidate) []Candidate {
	taken := make([]Candidate, 0, len(candidates))
	bytes := 0
	for _, c := range candidates {
		if len(taken) > 0 && bytes+c.Bytes > w.Bytes {
			break
		}
		admission := w.Admit(c)
		if admission == Stop {
			break
		}
		if admission == Take && (w.Room == nil || w.Room.Take(c.Kind)) {
			taken, bytes = append(taken, c), bytes+c.Bytes
		}
	}
	return taken
}

// startUnparkingWanted runs unparkWanted in the background, where a long line or a locked
// waiter holds up no pick. If one is running already, the next poll's claim asks again.
func (d *Dispatcher) startUnparkingWanted(q *queueState, conditions bson.M) {
	if !q.unparkingWanted.CompareAndSwap(false, true) {
		return
	}
	d.db.GoBackground(func(ctx context.Context) {
		defer q.unparkingWanted.Store(false)
		began := time.Now()
		if err := d.unparkWanted(ctx, q.name, conditions); err != nil {
			d.log.Debug().Err(err).Msg("cannot wake the waiters behind a kind or a group that is full")
		}
		if conditions["group"] != nil { // every pick asks while any group is full, and not only an idle one
			pace.Sleep(ctx, min(4*time.Since(began), time.Second))
		}
	})
}

// unparkWanted wakes the waiters that meet conditions. A target's line would otherwise
// stand still behind a signal of a kind or a group that nobody has room for.
func (d *Dispatcher) unparkWanted(ctx context.Context, queue string, conditions bson.M) error {
	busy, err := d.allBusyTargets(ctx, queue)
	if err != nil {
		return err
	}
	lines, err := db.Aggregate[bson.Raw](ctx, d.db, d.db.Signals, options.Aggregate().SetHint(schema.TargetLine),
		bson.M{"$match": Ready(queue, expr.Merge(conditions, bson.M{"parked": true, "target": bson.M{"$gt": "", "$nin": busy}}))},
		bson.M{"$group": bson.M{"_id": "$target"}})
	if err != nil {
		return err
	}
	targets := distinctNames(seq.Map(lines, func(line bson.Raw) string { return db.StringAt(line, "_id") }))
	_, err = d.unparkFirst(ctx, queue, targets, conditions) // the next poll's claim tries a locked one again
	return err
}
