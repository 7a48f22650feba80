package dispatch

import (
	"cmp"
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A Candidate is a signal that was ready when it was read, with what its claim depends on.
type Candidate struct {
	db.Address
	Target  string
	Kind    string
	RunAt   time.Time
	Attempt int
	// Bytes is the size of its document.
	Bytes int
	// Suspicion is the signal's, or "".
	Suspicion string
	// WasLocked says that the last try to claim it met a transaction.
	WasLocked bool
	// NeedsAcknowledgement keeps the claim from being its own acknowledgement: a lost reply
	// would spend the signal's last spin, or the signal can expire.
	NeedsAcknowledgement bool
}

// candidateFields are those of a Candidate, and those that must be sound before a claim.
var candidateFields = append(schema.Keys(
	"queue", "lane", "target", "kind", "priority", "runAt", "fence", "attempt", "maxAttempts", "atMostOnce", "startBy", "spun", "waitingFor", "suspicion",
), sizeProjection)

var sizeProjection = bson.E{Key: SizeField, Value: bson.M{"$bsonSize": "$$ROOT"}}

// SizeField has the size of the whole document, in what [Rules.Decode] is given.
const SizeField = "bytes"

// A Selection is one round's choice of what to claim.
type Selection struct {
	// Candidates is in claim order. It is empty if all that was read had to be set aside.
	Candidates []Candidate
	// Now is the database's time.
	Now time.Time
	// DueBy is the latest runAt among the candidates.
	DueBy time.Time
	// Locks are those of the queue.
	Locks *Locks

	// first is the id of the first signal that was read.
	first string
	// crowded lists the targets whose waiters this round met, and which are to be parked.
	crowded       []string
	metBusyTarget atomic.Bool
}

// MetBusyTarget notes that the unique index refused the claim of a candidate.
func (s *Selection) MetBusyTarget() { s.metBusyTarget.Store(true) }

// Offer picks some of a queue's ready signals and passes them to claim, which
// returns how many it won. No other claimer of this process is offered them
// meanwhile. If nothing is ready, Offer reports false and does not call claim.
//
// Claimers that each ran a sorted findOneAndUpdate would all fight over the first
// signal. This way those of one process never meet, and those of several seldom do.
func (d *Dispatcher) Offer(ctx context.Context, queue string, want Demand, claim func(*Selection) (won int)) (offered bool, err error) {
	q := d.acquire(queue)
	defer d.release(q)
	s, err := d.pick(ctx, q, want)
	if s == nil {
		return false, err
	}
	won := claim(s)
	q.unreserve(s, won)
	d.parkAndLinger(ctx, queue, s.crowded)
	return true, nil
}

// pick reserves signals. It returns nil if the queue has none ready that are wanted.
func (d *Dispatcher) pick(ctx context.Context, q *queueState, want Demand) (*Selection, error) {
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

	readAt, wantsAny := time.Now(), want.Only == nil && want.Room == nil
	if err := d.updatePassed(ctx, q); err != nil {
		return nil, err
	}
	if len(q.passed) > 0 {
		want.Only = expr.Merge(want.Only, bson.M{"target": bson.M{"$nin": q.passed}})
	}
	began := q.snapshot()
	raws, err := d.read(ctx, q, began, want)
	if err != nil {
		return nil, err
	}
	if len(raws) == 0 {
		if wantsAny {
			q.emptyAt = readAt
		}
		q.foundNothing()
		return nil, nil
	}

	s := &Selection{Locks: &q.locks, first: db.StringAt(raws[0], "_id")}
	s.Now, err = d.db.Now(ctx)
	if err != nil {
		return nil, err
	}
	due, err := d.rules.Decode(ctx, raws)
	if err != nil {
		return nil, err
	}
	s.Candidates, s.crowded, err = d.setWaitersAside(ctx, q, began, due)
	if err != nil {
		return nil, err
	}
	free := len(s.Candidates)
	s.Candidates = want.take(s.Candidates)
	if taken := len(s.Candidates); taken > 0 && (taken < free || len(raws) >= want.Max || began.cursor != nil) {
		q.notify() // there may be work for the next waiter too
	}
	for i, c := range s.Candidates {
		s.Candidates[i].WasLocked = began.wereLocked[c.ID]
		if s.DueBy.IsZero() || c.RunAt.After(s.DueBy) {
			s.DueBy = c.RunAt
		}
	}
	q.reserve(s.Candidates)
	return s, nil
}

// Ready matches the signals of a queue that can be claimed now, and also meet conditions.
func Ready(queue string, conditions bson.M) bson.M {
	return expr.Merge(bson.M{"queue": queue, "phase": schema.Pending, "parked": false, "$expr": expr.Reached("$runAt")}, conditions)
}

// ClaimOrder is the order of the ready index within a queue.
var ClaimOrder = schema.Keys("-priority", "runAt")

// readUnreserved reads what filter matches in claim order, after the first skip.
// It asks for enough to find n that are not reserved, and reports whether it got all of that.
func (d *Dispatcher) readUnreserved(ctx context.Context, began snapshot, filter bson.M, skip, n int) (unreserved []bson.Raw, full bool, err error) {
	n += len(began.reserved)
	raws, err := d.db.ReadAll(ctx, schema.Ready, filter,
		options.Find().SetProjection(candidateFields).SetSort(ClaimOrder).SetSkip(int64(skip)).SetLimit(int64(n)))
	for _, raw := range raws {
		if _, reserved := began.reserved[db.StringAt(raw, "_id")]; !reserved {
			unreserved = append(unreserved, raw)
		}
	}
	return unreserved, len(raws) == n, err
}

// read returns the signals to choose from, or none if the queue is paused.
func (d *Dispatcher) read(ctx context.Context, q *queueState, began snapshot, want Demand) ([]bson.Raw, error) {
	if want.Room != nil { // a cursor would leave the kinds behind that had to wait
		return d.readWanted(ctx, q, began, want)
	}
	raws, err := d.readFromCursor(ctx, q, began, want)
	if raws == nil && err == nil {
		return d.readFromTop(ctx, q, began, want)
	}
	return raws, err
}

// readFromTop reads the queue's first signals, or none if it is paused.
func (d *Dispatcher) readFromTop(ctx context.Context, q *queueState, began snapshot, want Demand) ([]bson.Raw, error) {
	raws, full, err := d.readUnreserved(ctx, began, Ready(q.name, want.Only), 0, want.Max)
	if err == nil && len(raws) > 0 { // asked only now, so that an idle poll is one command
		var paused bool
		paused, err = d.rules.Paused(ctx, q.name)
		if paused {
			raws, full = nil, false
		}
	}
	if err != nil || !full {
		q.backlogEnded()
		return raws, err
	}
	q.foundBacklog(began, raws[0], true)
	return raws, nil
}

// readFromCursor is the quicker read for a backlog. It returns nil wherever
// readFromTop must decide: at a backlog's end, at a pause, or if a signal of higher
// priority has come.
//
// It starts where the last read did, because the index before that point is full
// of deleted entries, or of waiters yet to be parked, which the server steps over one
// by one. Where other processes compete, it starts a random number of batches further
// on, so that they seldom try for the same one.
func (d *Dispatcher) readFromCursor(ctx context.Context, q *queueState, began snapshot, want Demand) ([]bson.Raw, error) {
	at := began.cursor
	if at == nil {
		return nil, nil
	}
	now, err := d.db.Now(ctx)
	if err != nil {
		return nil, err
	}
	// A plain date in place of $$NOW lets the server skip within the index.
	onward := expr.Merge(want.Only, bson.M{
		"queue": q.name, "phase": schema.Pending, "parked": false,
		"priority": at.priority, "runAt": bson.M{"$gte": at.runAt, "$lte": now},
	})

	var urgent []bson.Raw
	var paused bool
	var checks errgroup.Group
	checks.Go(func() (err error) {
		paused, err = d.rules.Paused(ctx, q.name)
		if err != nil {
			return err
		}
		// This reads the index backwards. Forwards, it would step over the deleted entries.
		urgent, err = d.db.ReadAll(ctx, schema.Ready, Ready(q.name, expr.Merge(want.Only, bson.M{"priority": bson.M{"$gt": at.priority}})),
			db.Project("_id").SetSort(schema.Keys("priority", "-runAt")).SetLimit(1))
		return err
	})
	skip := want.Max * int(rand.Float64()*began.skipRange)
	raws, full, err := d.readUnreserved(ctx, began, onward, skip, want.Max)
	err = cmp.Or(err, checks.Wait())
	// To fill the batch from the top would mean reading past all the waiters again.
	enough := full || len(q.passed) > 0 && len(raws) > 0
	if err != nil || paused || len(urgent) > 0 || !enough {
		return nil, err
	}
	if skip == 0 {
		q.foundBacklog(began, raws[0], false)
	}
	return raws, nil
}
