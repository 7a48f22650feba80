package dispatch

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A pick is one claimer's search for candidates. It needs its queue's pickLock.
type pick struct {
	*Dispatcher
	snapshot
	q    *queueState
	want Demand
	// wanted is the claimer's condition on what is read, or nil.
	wanted bson.M
	// conditions is wanted, and also leaves out the targets that picks read past.
	conditions bson.M
}

func (d *Dispatcher) newPick(q *queueState, want Demand) *pick {
	p := &pick{Dispatcher: d, snapshot: q.snapshot(), q: q, want: want, wanted: want.conditions()}
	if want.Limited { // such claims go one after another, so skipping ahead would only break the order
		p.skipRange = 1
	}
	p.conditions = p.wanted
	if len(q.passed) > 0 {
		p.conditions = expr.Merge(p.wanted, bson.M{"target": bson.M{"$nin": q.passed}})
	}
	return p
}

// run returns nil if the queue is paused, or has no signal ready that is wanted.
func (p *pick) run(ctx context.Context) (*Selection, error) {
	read, err := p.readFromBacklog(ctx)
	fromTop := read.isEmpty()
	if fromTop && err == nil {
		read, err = p.readFromTop(ctx)
	}
	var s *Selection
	if err == nil && !read.isEmpty() {
		s, err = p.choose(ctx, read)
	}
	b := &p.q.backlog
	if s == nil {
		*b = backlog{}
		return nil, err
	}
	// There may be work for the next claimer too. A page of the backlog shows nothing of the lower priorities.
	// Nor does a page of groups show those that must wait, for which the next claimer sets an alarm.
	if read.outlasts(s.Candidates) || (!fromTop || p.want.Groups != nil) && len(s.Candidates) > 0 {
		p.q.notify()
	}
	switch {
	case p.want.Groups != nil: // the page has left signals out, so it shows no backlog's front
		*b = backlog{}
	case fromTop:
		b.beginBehind(s.Candidates, read, p.wanted)
	default:
		b.ahead = read.all
	}
	b.remove(s.Candidates)
	// The next claimer may want what this one has read past, and cannot have what is about to be parked.
	if p.wanted != nil || len(s.crowded) > 0 {
		b.ahead = nil
	}
	return s, nil
}

func (p *pick) isPaused(ctx context.Context) (bool, error) {
	if p.want.Limited {
		return false, nil
	}
	return p.rules.Paused(ctx, p.q.name)
}

// choose selects from a page as much as the claimer has room for.
func (p *pick) choose(ctx context.Context, read page) (_ *Selection, err error) {
	s := &Selection{Locks: &p.q.locks, first: read.first, Candidates: p.want.take(read.free)}
	s.Now, err = p.db.Now(ctx)
	if err == nil {
		s.crowded, err = p.worthParking(ctx, read, s.Candidates)
	}
	if err != nil {
		return nil, err
	}
	for i, c := range s.Candidates {
		s.Candidates[i].WasLocked = p.wereLocked[c.ID]
		if s.DueBy.IsZero() || c.RunAt.After(s.DueBy) {
			s.DueBy = c.RunAt
		}
	}
	if s.Now.Before(s.DueBy) { // the reading lags, and the server has found them due
		s.Now = s.DueBy
	}
	return s, nil
}

// readFromTop reads the queue's first signals, or none if it is paused.
func (p *pick) readFromTop(ctx context.Context) (page, error) {
	if p.want.Groups != nil {
		return p.readAcrossGroups(ctx)
	}
	read, err := p.readEnough(ctx, Ready(p.q.name, p.conditions), 0)
	limitsKinds := p.wanted["kind"] != nil
	if err != nil || read.isEmpty() && !limitsKinds { // so that an idle claim is one command
		return page{}, err
	}
	if paused, err := p.isPaused(ctx); paused || err != nil {
		return page{}, err
	}
	if read.isEmpty() {
		p.startUnparkingWanted(p.q, p.wanted)
	}
	return read, nil
}
