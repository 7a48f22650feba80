package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A tick's signal is stored in one transaction with the schedule's step past that tick, and the
// step names the revision that it was decided on. So a second leader, an edit, a pause or a
// removal either comes first and stops it, or comes after and sees it. The tick's idempotency key
// is stored there too. It outlives the schedule, which may be removed and set again.

const (
	// schedulePage is how many schedules share a transaction.
	schedulePage = 200
	// parallelSchedulePages bounds the memory of a round.
	parallelSchedulePages = 4
	// A schedule that could not be fired is left alone for a while, so that it does not slow every round.
	retryFailedAfter, retryInvalidAfter = 5 * time.Second, 30 * time.Second
)

// A Firing says what one call of [Store.FireSchedules] did.
type Firing struct {
	// Schedules has an entry for each schedule that had a tick fired, dropped or refused.
	Schedules []ScheduleFiring
	// NextAt is when there will next be something to do, by the database's clock. It is zero if nothing is to come.
	NextAt time.Time
	// NextIn is how long that is from now.
	NextIn time.Duration
}

// A ScheduleFiring is one schedule's part of a [Firing].
type ScheduleFiring struct {
	// Name is [Schedule.Name].
	Name string
	// Queue is that of its request, or empty if the stored schedule is damaged.
	Queue string
	// Fired counts the ticks that made a signal.
	Fired int64
	// Missed counts those that were missed, and will make none.
	Missed int64
	// Overlapped counts those that [OverlapSkip] dropped.
	Overlapped int64
	// Late is the longest time from one of the fired ticks to its signal.
	Late time.Duration
	// Refusal says why the schedule could not be fired, if it could not. Its ticks stay due.
	Refusal error
}

// FireSchedules deals with the ticks that are due. Package distributor calls it, and calls
// from several processes may overlap. It is one command if none is due. One schedule's
// trouble is a [ScheduleFiring.Refusal], and no error. The result holds even with an error.
func (s *Store) FireSchedules(ctx context.Context) (Firing, error) {
	round := &scheduleRound{Store: s}
	next, err := round.run(ctx)
	firing := Firing{Schedules: round.outcomes, NextAt: next}
	if !next.IsZero() {
		firing.NextIn = max(0, next.Sub(s.db.At(time.Now())))
	}
	return firing, wrap("fire schedules", err)
}

// A scheduleRound is one call of FireSchedules.
type scheduleRound struct {
	*Store
	mu       sync.Mutex
	outcomes []ScheduleFiring
}

func (r *scheduleRound) run(ctx context.Context) (next time.Time, err error) {
	// An old reading of the clock will do to see that nothing is due, and saves a command.
	next, err = r.firstCheckAfter(ctx, time.Time{})
	if err != nil || next.IsZero() || next.After(r.db.At(time.Now())) {
		return next, err
	}
	now, err := r.db.Now(ctx)
	if err != nil {
		return time.Time{}, err
	}
	due, err := db.Find[bson.Raw](ctx, r.db, r.schedules(), bson.M{"checkAt": bson.M{"$lte": now}}, db.Project("size").SetSort(schema.Keys("checkAt")))
	if err != nil {
		return time.Time{}, err
	}
	size := func(raw bson.Raw) int {
		n, _ := raw.Lookup("size").AsInt64OK()
		return int(n)
	}
	var pages errgroup.Group
	pages.SetLimit(parallelSchedulePages)
	for page := range db.Chunks(due, schedulePage, size) {
		pages.Go(func() error {
			return r.firePage(ctx, seq.Map(page, func(raw bson.Raw) string { return db.StringAt(raw, "_id") }))
		})
	}
	failure := pages.Wait()
	// One that is still due is locked or in trouble, and must not make the caller spin.
	next, err = r.firstCheckAfter(ctx, now)
	return next, cmp.Or(failure, err)
}

// firstCheckAfter returns the earliest time after t at which a schedule is to be looked at, or zero.
func (r *scheduleRound) firstCheckAfter(ctx context.Context, t time.Time) (time.Time, error) {
	first, err := db.Find[bson.Raw](ctx, r.db, r.schedules(), bson.M{"checkAt": bson.M{"$gt": t}},
		db.Project("checkAt").SetSort(schema.Keys("checkAt")).SetLimit(1))
	if len(first) == 0 {
		return time.Time{}, err
	}
	at, _ := first[0].Lookup("checkAt").TimeOK()
	return at.UTC(), nil
}

// firePage fires schedules together, and each by itself if that fails or if it has had trouble.
func (r *scheduleRound) firePage(ctx context.Context, names []string) error {
	docs, err := r.loadSchedules(ctx, names...)
	if err != nil {
		return err
	}
	var together, alone []*scheduleDocument
	for _, d := range docs {
		switch {
		case d.State.Paused:
		case d.damage != nil || d.State.Trouble != "" || len(docs) == 1:
			alone = append(alone, d)
		default:
			together = append(together, d)
		}
	}
	if len(together) > 0 && r.fire(ctx, together...) != nil {
		alone = append(together, alone...)
	}
	return db.ForEachParallel(alone, func(_ int, d *scheduleDocument) error { return r.fireAlone(ctx, d) })
}

func (r *scheduleRound) fireAlone(ctx context.Context, d *scheduleDocument) error {
	err := r.fire(ctx, d)
	switch {
	case err == nil, errors.Is(err, errScheduleMoved):
		return nil
	case db.Conflicted(err):
		r.db.SuspectAbandonedTransactions() // a frozen leader may have left one open
		return nil
	case db.Aborted(err), ctx.Err() != nil:
		return err
	}
	return r.setAside(ctx, d, err)
}

// setAside records why d could not be fired, and puts off the next try. It fails if the trouble is the database's.
func (r *scheduleRound) setAside(ctx context.Context, d *scheduleDocument, cause error) error {
	wait := retryFailedAfter
	if !Retryable(cause) {
		wait = retryInvalidAfter
	}
	fields := bson.M{"checkAt": r.db.At(time.Now()).Add(wait)}
	if d.damage == nil {
		fields["state.trouble"] = cause.Error()
	}
	// A transaction fails at once on a lock, where a plain write would keep the round waiting.
	err := r.db.Atomically(ctx, func(ctx context.Context) error { return r.writeSchedules(ctx, r.revise(d, fields)) })
	if errors.Is(err, errScheduleMoved) || db.Conflicted(err) {
		return nil
	}
	if err == nil {
		r.note(ScheduleFiring{Name: d.Name, Queue: d.Spec.Queue, Refusal: cause})
	}
	return err
}

// fire deals with the due ticks of all of docs, or of none.
func (r *scheduleRound) fire(ctx context.Context, docs ...*scheduleDocument) error {
	// The clock comes first: a run that has ended by then is no overlap.
	now, err := r.db.Now(ctx)
	if err != nil {
		return err
	}
	unended, err := r.unendedRuns(ctx, docs)
	if err != nil {
		return err
	}
	plans := make([]*schedulePlan, len(docs))
	for i, d := range docs {
		timetable, err := d.schedule().check()
		if err = cmp.Or(d.damage, err); err != nil {
			return err
		}
		plans[i] = planTicks(d, timetable, now, unended, r.db.NewID)
	}
	if err := r.storePlans(ctx, plans...); err != nil {
		return err
	}
	for _, p := range plans {
		if f := p.outcome(); f.Fired+f.Missed+f.Overlapped > 0 {
			r.note(f)
		}
	}
	return nil
}

func (r *scheduleRound) note(f ScheduleFiring) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.outcomes = append(r.outcomes, f)
}

// unendedRuns returns the ids of the schedules' runs that still go on. One that is in review or
// blocked does not, since it may stay so for ever. Nor does one that is overdue, which will never start.
func (s *Store) unendedRuns(ctx context.Context, docs []*scheduleDocument) (map[string]bool, error) {
	var ids []string
	for _, d := range docs {
		ids = append(ids, d.State.Runs...)
		if d.State.BacklogSignal != "" {
			ids = append(ids, d.State.BacklogSignal)
		}
	}
	unended := map[string]bool{}
	if len(ids) == 0 {
		return unended, nil
	}
	goingOn := bson.M{"_id": expr.In(ids), "phase": expr.In([]Phase{Waiting, Pending, Processing}), "$expr": expr.Not(overdue())}
	raws, err := s.db.ReadBothWays(ctx, goingOn, db.Project("_id"))
	for _, raw := range raws {
		unended[db.StringAt(raw, "_id")] = true
	}
	return unended, err
}

var errScheduleMoved = errors.New("the schedule keeps changing")

// storePlans tries one transaction. It returns errScheduleMoved if a plan is out of date.
func (s *Store) storePlans(ctx context.Context, plans ...*schedulePlan) error {
	return s.storePlansWith(ctx, plans, func(context.Context) error { return nil })
}

// storePlansWith is storePlans that ends its transaction with also.
func (s *Store) storePlansWith(ctx context.Context, plans []*schedulePlan, also func(context.Context) error) error {
	signals := slices.Concat(seq.Map(plans, func(p *schedulePlan) []occurrence { return p.signals })...)
	if err := s.answerResends(ctx, signals); err != nil {
		return err
	}
	statements := seq.Map(plans, func(p *schedulePlan) mongo.WriteModel {
		for _, o := range p.signals {
			if o.answered() {
				p.adopt(o)
			}
		}
		fields := bson.M{"state": p.state}
		if !p.checkAt.IsZero() {
			fields["checkAt"] = p.checkAt
		}
		return s.revise(p.doc, fields)
	})
	fresh := unanswered(signals)
	err := s.db.Atomically(ctx, func(ctx context.Context) error {
		if err := s.writeSchedules(ctx, statements...); err != nil {
			return err
		}
		if err := s.storeAll(ctx, fresh, nil); err != nil {
			return err
		}
		return also(ctx)
	})
	if err == nil {
		for _, o := range fresh {
			s.dispatch.Notify(o.Queue) // a claimer that was woken inside the transaction saw nothing
		}
	}
	return err
}

// revise is the statement that sets fields of d, unless d has changed.
func (s *Store) revise(d *scheduleDocument, fields bson.M) mongo.WriteModel {
	return mongo.NewUpdateOneModel().SetFilter(d.unchanged()).SetUpdate(bson.M{"$set": expr.Merge(fields, bson.M{"revision": s.db.NewID()})})
}

// writeSchedules returns errScheduleMoved unless every statement meets its schedule.
func (s *Store) writeSchedules(ctx context.Context, statements ...mongo.WriteModel) error {
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	result, err := s.schedules().BulkWrite(ctx, statements)
	if mongo.IsDuplicateKeyError(err) || err == nil && int(result.MatchedCount+result.InsertedCount+result.DeletedCount) < len(statements) {
		return errScheduleMoved
	}
	return err
}
