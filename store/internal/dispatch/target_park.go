package dispatch

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
)

// A line can be of any length, so it is parked in the background, a page at a time, while picks
// read past it. It is parked from the back. What is still in the claim index is then always
// its front, and a target that is freed meanwhile passes to its first waiter.

const (
	// parkPage bounds the waiters of one write, as db.MaxBytes bounds their size.
	parkPage = 256
	// parkPatience is the longest that a claimer waits for the one write that parks short lines.
	parkPatience = 2 * time.Second
	// parkRetry is the rest after a lock or an error has kept a line from being parked or woken.
	parkRetry = time.Second
)

// A parking is one queue's list of the targets to park.
type parking struct {
	mu       sync.Mutex
	targets  map[string]bool
	underWay bool
}

// add reports whether the caller must start a parker.
func (p *parking) add(targets []string) (start bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.targets == nil {
		p.targets = map[string]bool{}
	}
	maps.Copy(p.targets, setOf(targets))
	start, p.underWay = !p.underWay, true
	return start
}

// take empties the list, and returns it in order. After nil, the parker must stop.
func (p *parking) take() (targets []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	targets, p.targets = slices.Sorted(maps.Keys(p.targets)), nil
	p.underWay = targets != nil
	return targets
}

func (p *parking) isUnderWay() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.underWay
}

// park has the waiters of targets parked, and the first of each woken if its target is free. Unless
// parking is under way already, it returns a context that ends when that is done or is known to take long.
func (d *Dispatcher) park(queue string, targets []string) context.Context {
	if len(targets) == 0 {
		return nil
	}
	q := d.acquire(queue)
	if !q.parking.add(targets) {
		d.release(q)
		return nil
	}
	p := &parker{Dispatcher: d, q: q}
	p.awaited, p.takesLong = context.WithTimeout(d.db.Lifetime(), parkPatience)
	d.db.GoBackground(func(ctx context.Context) {
		defer d.release(q)
		p.run(ctx)
	})
	return p.awaited
}

// parkAndLinger is park for a claimer, which waits if one write will do. Most lines are that short.
func (d *Dispatcher) parkAndLinger(ctx context.Context, queue string, targets []string) {
	if awaited := d.park(queue, targets); awaited != nil {
		select {
		case <-awaited.Done():
		case <-ctx.Done():
		}
	}
}

// A parker works through a queue's parking.
type parker struct {
	*Dispatcher
	q *queueState
	// awaited lasts while a claimer may be waiting for it, and takesLong ends that.
	awaited   context.Context
	takesLong context.CancelFunc

	// locked has the ids that this pass goes round, and unfinished the targets that need another.
	locked     bson.A
	unfinished []string
	// heldUp says that the last write was, and metLock that one waiter's own write has been.
	heldUp, metLock bool
}

func (p *parker) run(ctx context.Context) {
	for targets := p.q.parking.take(); targets != nil; targets = p.next() {
		p.locked, p.unfinished, p.heldUp = bson.A{}, nil, false
		for len(targets) > 0 {
			rest, err := p.parkPage(ctx, targets)
			if err != nil {
				p.log.Debug().Err(err).Msg("cannot park a busy target's waiters; claims read past them meanwhile")
				p.unfinished = append(p.unfinished, targets...)
				break
			}
			if len(rest) > 0 {
				p.takesLong()
			}
			targets = rest
		}
		if len(p.unfinished) > 0 {
			p.q.parking.add(p.unfinished)
			p.takesLong()
			if !pace.Sleep(ctx, parkRetry) {
				return
			}
		}
	}
	p.q.notify() // a pick must now meet the waiters that are left, and those that were read past
}

// next returns the targets of a further pass, for which no claimer waits.
func (p *parker) next() []string {
	defer p.takesLong()
	return p.q.parking.take()
}

// waiterFields are those that a write finds a waiter by, and its size.
var waiterFields = append(schema.Keys("queue", "lane", "target", "runAt"), sizeProjection)

func sizeOf(waiter bson.Raw) int {
	size, _ := waiter.Lookup(SizeField).AsInt64OK()
	return int(size)
}

// parkPage parks the last waiters of the last of targets, which are sorted. It returns the targets that may have more.
func (p *parker) parkPage(ctx context.Context, targets []string) (rest []string, err error) {
	from := max(len(targets)-parkPage, 0)
	asked, rest := targets[from:], targets[:from]
	waiters, err := p.db.ReadAll(ctx, schema.TargetLine, Ready(p.q.name, bson.M{"target": targetIn(asked), "_id": bson.M{"$nin": p.locked}}),
		options.Find().SetProjection(waiterFields).SetSort(schema.Keys("-target", "priority", "-runAt")).SetLimit(parkPage+1))
	if err != nil {
		return nil, err
	}
	if len(waiters) > parkPage {
		p.takesLong()
		reached, _ := slices.BinarySearch(asked[:len(asked)-1], db.StringAt(waiters[parkPage], "target"))
		asked, rest = asked[reached:], targets[:from+reached+1]
	}

	// If its target is freed just then, a line's first waiter is out of sight from the write until
	// the look that follows. So that one is left for a pick to meet, and is parked while its claimer
	// waits. But no claimer should wait for a lock twice.
	var whole map[string]bool
	if p.awaited.Err() == nil || p.heldUp || p.metLock {
		whole, err = p.busyTargets(ctx, p.q.name, asked)
		if err != nil {
			return nil, err
		}
	}
	waiters = withoutFirsts(waiters, whole)
	all, err := p.parkInOrder(ctx, waiters)
	if err != nil {
		return nil, err
	}
	if !all {
		rest = targets
	}
	locked, err := p.unparkFirst(ctx, p.q.name, asked, nil)
	p.unfinished = append(p.unfinished, locked...)
	return rest, err
}

// withoutFirsts leaves out the first waiter of each target that is not in whole. The waiters are from back to front.
func withoutFirsts(waiters []bson.Raw, whole map[string]bool) (others []bson.Raw) {
	targets := targetsOf(waiters)
	for i, target := range targets {
		if isFirst := i == len(targets)-1 || targets[i+1] != target; whole[target] || !isFirst {
			others = append(others, waiters[i])
		}
	}
	return others
}

// parkInOrder reports whether it got through waiters. A write that is held up has stopped at the
// waiter that the next page begins with. So that one is then tried alone, to learn if it is locked.
func (p *parker) parkInOrder(ctx context.Context, waiters []bson.Raw) (all bool, err error) {
	if p.heldUp && len(waiters) > 0 {
		err := p.write(ctx, waiters[:1])
		p.heldUp = errors.Is(err, db.ErrHeldUp)
		if !p.heldUp {
			return false, err
		}
		p.metLock = true
		p.locked, p.unfinished = append(p.locked, waiters[0].Lookup("_id")), append(p.unfinished, db.StringAt(waiters[0], "target"))
		return false, nil
	}
	for some := range db.Chunks(waiters, parkPage, sizeOf) {
		if len(some) < len(waiters) {
			p.takesLong()
		}
		if err := p.write(ctx, some); errors.Is(err, db.ErrHeldUp) {
			p.heldUp = true
			return false, nil
		} else if err != nil {
			return false, err
		}
	}
	return true, nil
}

// write gives each waiter a statement of its own, because an updateMany would begin at the front.
func (p *parker) write(ctx context.Context, waiters []bson.Raw) error {
	const statementCost = 4 // to the server, against one signal of an updateMany
	load := db.LoadOf(waiters, sizeOf)
	load.Signals *= statementCost
	return p.db.UnlessHeldUp(ctx, load, func(ctx context.Context) error {
		ctx, done := p.db.WithDeadline(ctx)
		defer done()
		_, err := p.db.Signals.BulkWrite(ctx, seq.Map(waiters, parkingOf), options.BulkWrite().SetOrdered(true))
		return err
	})
}

// parkingOf is the write that parks a waiter, unless it has been claimed or delayed since it
// was read. It repeats the stored values as they are, so that it finds a damaged signal too.
func parkingOf(waiter bson.Raw) mongo.WriteModel {
	filter := bson.M{"phase": schema.Pending, "parked": false}
	for _, field := range []string{"_id", "queue", "lane", "runAt"} {
		if value := waiter.Lookup(field); !value.IsZero() {
			filter[field] = bson.M{"$eq": value}
		}
	}
	return mongo.NewUpdateOneModel().SetFilter(filter).SetUpdate(bson.M{"$set": bson.M{"parked": true}}).SetHint(schema.ByID)
}
