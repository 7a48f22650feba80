package dispatch

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A pick is one claimer's search for candidates. It needs its queue's pickLock.
type pick struct {
	*Dispatcher
	snapshot
	q    *queueState
	want Demand
	// wanted is the claimer's condition on what is read, or nil, and conditions adds the queue's own.
	wanted, conditions bson.M
}

func (d *Dispatcher) newPick(q *queueState, want Demand) *pick {
	p := &pick{Dispatcher: d, snapshot: q.snapshot(), q: q, want: want, wanted: want.conditions()}
	p.conditions = p.wanted
	if len(q.passed) > 0 {
		p.conditions = expr.Merge(p.wanted, bson.M{"target": bson.M{"$nin": q.passed}})
	}
	return p
}

// A page is what a pick has read, in claim order.
type page struct {
	// first is the id of the first signal, or "" if there was none.
	first string
	// all leaves out those that are reserved or must not be claimed.
	all []Candidate
	// free has those of all that have their target to themselves, up to as many
	// as are wanted, and waiters the others that come before the last of them.
	free, waiters []Candidate
	// full says that more may follow.
	full bool
}

// run returns nil if the queue is paused, or has no signal ready that is wanted.
func (p *pick) run(ctx context.Context) (*Selection, error) {
	read, fromTop, err := p.read(ctx)
	b := &p.q.backlog
	if err != nil || read.first == "" {
		*b = backlog{}
		return nil, err
	}

	s := &Selection{Locks: &p.q.locks, first: read.first}
	s.Now, err = p.db.Now(ctx)
	if err != nil {
		return nil, err
	}
	s.Candidates = p.want.take(read.free)
	s.crowded = p.inTheWay(read, s.Candidates)
	for i, c := range s.Candidates {
		s.Candidates[i].WasLocked = p.wereLocked[c.ID]
		if s.DueBy.IsZero() || c.RunAt.After(s.DueBy) {
			s.DueBy = c.RunAt
		}
	}
	taken := len(s.Candidates)
	if taken > 0 && (taken < len(read.all) || read.full) {
		p.q.notify() // there may be work for the next claimer too
	}

	switch {
	case !fromTop:
		b.ahead = read.all
	case taken > 0 && (read.full || len(read.all) > taken):
		last := s.Candidates[taken-1]
		level := slices.DeleteFunc(read.all, func(c Candidate) bool { return c.Priority != last.Priority })
		b.beginAt(level[0].Place, level)
	default:
		*b = backlog{}
	}
	b.remove(s.Candidates)
	if p.wanted != nil { // the next claimer may want what this one has read past
		b.ahead = nil
	}
	return s, nil
}

// read reads from the backlog if it can, and otherwise from the top.
func (p *pick) read(ctx context.Context) (read page, fromTop bool, err error) {
	b, contended := &p.q.backlog, p.skipRange > 1
	if p.lostRace || p.wanted != nil {
		b.ahead = nil
	}
	switch {
	case p.requeued, b.inARow < longBacklog && !contended && len(p.q.passed) == 0:
		b.forget()
	case contended && b.hasJustLapsed():
		err = p.findFront(ctx)
	}
	if err == nil && b.isKnown() {
		read, err = p.readBacklog(ctx)
	}
	if err != nil || read.first != "" {
		return read, false, err
	}
	b.forget()
	read, err = p.readFromTop(ctx)
	return read, true, err
}

// findFront finds the backlog afresh and picks nothing there, since at the top all processes would meet.
func (p *pick) findFront(ctx context.Context) error {
	raws, err := p.db.ReadAll(ctx, schema.Ready, Ready(p.q.name, p.conditions), db.Project("priority", "runAt").SetSort(ClaimOrder).SetLimit(1))
	if len(raws) > 0 {
		p.q.backlog.beginAt(placeOf(raws[0]), nil)
	}
	return err
}

// readFromTop reads the queue's first signals, or none if it is paused.
func (p *pick) readFromTop(ctx context.Context) (page, error) {
	n := p.want.Max
	if len(p.q.passed) > 0 { // getting past those is too slow to do for each pick
		n = max(n, mostAhead)
	}
	read, err := p.readEnough(ctx, Ready(p.q.name, p.conditions), 0, n)
	limitsKinds := p.wanted["kind"] != nil
	if err != nil || read.first == "" && !limitsKinds { // so that an idle claim is one command
		return page{}, err
	}
	if paused, err := p.rules.Paused(ctx, p.q.name); paused || err != nil {
		return page{}, err
	}
	if read.first == "" {
		p.startUnparkingWanted(p.q, p.conditions)
	}
	return read, nil
}

// readBacklog returns nothing wherever readFromTop must decide: at the backlog's
// end, at a pause, or if a signal of higher priority has come.
func (p *pick) readBacklog(ctx context.Context) (page, error) {
	var paused, outranked bool
	var checks errgroup.Group
	checks.Go(func() (err error) {
		paused, err = p.rules.Paused(ctx, p.q.name)
		return err
	})
	checks.Go(func() (err error) {
		outranked, err = p.isOutranked(ctx, p.q.backlog.front.Priority)
		return err
	})
	read, err := p.readAhead(ctx)
	if err = cmp.Or(err, checks.Wait()); err != nil || paused || outranked || !p.isEnough(read) {
		return page{}, err
	}
	return read, nil
}

// isOutranked reads the index backwards. Forwards, it would step over the deleted entries.
func (p *pick) isOutranked(ctx context.Context, priority int) (bool, error) {
	urgent, err := p.db.ReadAll(ctx, schema.Ready, Ready(p.q.name, expr.Merge(p.conditions, bson.M{"priority": bson.M{"$gt": priority}})),
		db.Project("_id").SetSort(schema.Keys("priority", "-runAt")).SetLimit(1))
	return len(urgent) > 0, err
}

// isEnough takes fewer than are wanted only if the rest would mean reading past long lines again.
func (p *pick) isEnough(read page) bool {
	return len(read.free) >= p.want.Max || len(read.free) > 0 && len(p.q.passed) > 0
}

// readAhead returns what was read ahead if that is enough, and otherwise reads as many as have been
// picked from the backlog. Where other processes compete, what is read ahead would soon be theirs. It
// then reads one batch, a random number of batches on, so that they seldom try for the same one.
func (p *pick) readAhead(ctx context.Context) (read page, err error) {
	b := &p.q.backlog
	if len(b.ahead) > 0 {
		read = page{first: b.ahead[0].ID, all: b.ahead, full: true}
		read.free, read.waiters, err = p.setWaitersAside(ctx, read.all)
		if err != nil || p.isEnough(read) {
			return read, err
		}
	}
	now, err := p.db.Now(ctx)
	if err != nil {
		return page{}, err
	}
	// A plain date in place of $$NOW lets the server skip within the index.
	onward := expr.Merge(p.conditions, bson.M{
		"queue": p.q.name, "phase": schema.Pending, "parked": false,
		"priority": b.front.Priority, "runAt": bson.M{"$gte": b.front.RunAt, "$lte": now},
	})
	if p.skipRange > 1 || p.wanted != nil {
		return p.readEnough(ctx, onward, int(rand.Float64()*p.skipRange), p.want.Max)
	}
	return p.readEnough(ctx, onward, 0, max(p.want.Max, min(b.picked, mostAhead)))
}

// A pick reads up to this many signals for each that it wants, and mostRead in all, to get past
// short lines. That is far cheaper than parking each waiter and waking it again.
const readPerWanted, mostRead = 32, 4096

// readEnough is readPage, and reads a longer page if waiters fill too much of the first.
func (p *pick) readEnough(ctx context.Context, filter bson.M, skip, n int) (page, error) {
	read, err := p.readPage(ctx, filter, skip, n)
	longer := min(readPerWanted*p.want.Max, mostRead)
	if err != nil || !read.full || len(read.waiters) == 0 || len(read.free) >= p.want.Max || longer <= n {
		return read, err
	}
	return p.readPage(ctx, filter, skip, longer)
}

// readPage reads n signals that filter matches and that are not reserved, after skip pages of that size.
func (p *pick) readPage(ctx context.Context, filter bson.M, skip, n int) (read page, err error) {
	limit := n + len(p.reserved)
	raws, err := p.db.ReadAll(ctx, schema.Ready, filter,
		options.Find().SetProjection(candidateFields).SetSort(ClaimOrder).SetSkip(int64(skip*n)).SetLimit(int64(limit)))
	read.full = len(raws) == limit
	raws = slices.DeleteFunc(raws, func(raw bson.Raw) bool { return p.isReserved(db.StringAt(raw, "_id")) })
	if err != nil || len(raws) == 0 {
		return page{}, err
	}
	read.first = raws[0].Lookup("_id").String()
	read.all, err = p.rules.Decode(ctx, raws)
	if err == nil {
		read.free, read.waiters, err = p.setWaitersAside(ctx, read.all)
	}
	return read, err
}
