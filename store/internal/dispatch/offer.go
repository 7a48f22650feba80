package dispatch

import (
	"context"
	"time"
)

// A Selection is one round's choice of what to claim.
type Selection struct {
	// Candidates is in claim order. It is empty if all that was read had to be set aside.
	Candidates []Candidate
	// Now is the database's time, and never before DueBy.
	Now time.Time
	// DueBy is the latest runAt among the candidates.
	DueBy time.Time
	// Locks are those of the queue.
	Locks *Locks

	// first is the id of the first signal that was read.
	first string
	// crowded lists the targets whose waiters are to be parked.
	crowded []string
}

// Offer picks some of a queue's ready signals and passes them to claim, which
// returns how many it won. No other claimer of this process is offered them
// meanwhile. If nothing is ready, Offer reports false and does not call claim.
//
// Claimers that each ran a sorted findOneAndUpdate would all fight over the first
// signal. This way those of one process never meet, and those of several seldom do.
func (d *Dispatcher) Offer(ctx context.Context, queue string, want Demand, claim func(*Selection) (won int)) (offered bool, err error) {
	q := d.acquire(queue)
	defer d.release(q)
	s, err := d.pickInTurn(ctx, q, want)
	if s == nil {
		return false, err
	}
	q.unreserve(s, claim(s))
	d.parkAndLinger(ctx, queue, s.crowded)
	return true, nil
}

// pickInTurn reserves signals. It returns nil if the queue has none ready that are wanted.
func (d *Dispatcher) pickInTurn(ctx context.Context, q *queueState, want Demand) (*Selection, error) {
	ctx, cancel := context.WithTimeout(ctx, d.db.OpTimeout())
	defer cancel()
	asked := time.Now()
	if err := q.pickLock.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer q.pickLock.Release(1)

	q.turn.pickBegins()
	if q.emptyAt.After(asked) { // one read answers all who were waiting to pick when it began
		return nil, nil
	}
	began := time.Now()
	if err := d.updatePassed(ctx, q); err != nil {
		return nil, err
	}
	s, err := d.newPick(q, want).run(ctx)
	switch {
	case err != nil:
		return nil, err
	case s != nil:
		q.reserve(s.Candidates)
		return s, nil
	case want.Only == nil && want.Room == nil && !want.Limited:
		q.emptyAt = began
	}
	q.foundNothing()
	return nil, nil
}
