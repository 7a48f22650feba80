package dispatch

import (
	"cmp"
	"context"
	"math/rand/v2"
	"reflect"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// The server keeps deleted index entries for minutes, and a read from the top of a queue steps over
// them all. So picks in a backlog read from where it begins. What one has read beyond its
// needs, as it must to get past short lines, serves those that follow.

const (
	// longBacklog is how many signals picked without a break make a backlog.
	longBacklog = 1000
	// backlogLasts is how often a pick reads from the top all the same. It is thus the
	// longest that a signal which another process put back is passed over.
	backlogLasts = 500 * time.Millisecond
)

// A backlog is the signals of one priority that the last pick from the top left behind.
// Only a pick may use it. It holds candidates and never claims, so losing it costs nothing.
type backlog struct {
	// front is where it begins.
	front Place
	// foundFor is the condition of the claimer that found it, or nil. What that left out may come before front.
	foundFor bson.M
	// until is when it must be found afresh.
	until time.Time
	// ahead has those that were read and are not yet picked.
	ahead []Candidate
	// inARow counts the signals picked since the queue last ran short.
	inARow int
}

func (b *backlog) isKnown() bool { return time.Now().Before(b.until) }

func (b *backlog) forget() { *b = backlog{inARow: b.inARow} }

// hasJustLapsed reports whether the backlog was known until a moment ago, as it is while picks come thick and fast.
func (b *backlog) hasJustLapsed() bool { return !b.isKnown() && time.Since(b.until) < backlogLasts }

// mayHide reports whether signals that meet wanted may have been left out when the backlog was found.
func (b *backlog) mayHide(wanted bson.M) bool {
	return b.foundFor != nil && !reflect.DeepEqual(b.foundFor, wanted)
}

func (b *backlog) beginAt(front Place, foundFor bson.M) {
	*b = backlog{front: front, foundFor: foundFor, until: time.Now().Add(backlogLasts), inARow: b.inARow}
}

// beginBehind makes a backlog of what is left of a page from the top, at the priority of the last that was picked.
func (b *backlog) beginBehind(picked []Candidate, read page, foundFor bson.M) {
	if !read.outlasts(picked) {
		*b = backlog{}
		return
	}
	level := slices.DeleteFunc(read.all, func(c Candidate) bool { return c.Priority != picked[len(picked)-1].Priority })
	b.beginAt(level[0].Place, foundFor)
	b.ahead = level
}

// remove takes picked out of what was read ahead.
func (b *backlog) remove(picked []Candidate) {
	b.inARow += len(picked)
	isPicked := make(map[string]bool, len(picked))
	for _, c := range picked {
		isPicked[c.ID] = true
	}
	b.ahead = slices.DeleteFunc(b.ahead, func(c Candidate) bool { return isPicked[c.ID] })
}

// readFromBacklog returns nothing wherever readFromTop must decide: outside a
// backlog or at its end, at a pause, or if a signal of higher priority has come.
func (p *pick) readFromBacklog(ctx context.Context) (page, error) {
	b := &p.q.backlog
	if p.lostRace || p.wanted != nil {
		b.ahead = nil
	}
	switch {
	case p.requeued, p.want.Groups != nil, b.mayHide(p.wanted), !p.backlogPays():
		b.forget()
	case p.hasRivals() && b.hasJustLapsed():
		if err := p.findFront(ctx); err != nil {
			return page{}, err
		}
	}
	if !b.isKnown() {
		return page{}, nil
	}

	var paused, outranked bool
	var checks errgroup.Group
	checks.Go(func() (err error) {
		paused, err = p.isPaused(ctx)
		return err
	})
	checks.Go(func() (err error) {
		outranked, err = p.isOutranked(ctx, b.front.Priority)
		return err
	})
	read, err := p.readOn(ctx)
	err = cmp.Or(err, checks.Wait())
	if err != nil || paused || outranked || !p.isEnough(read) {
		return page{}, err
	}
	return read, nil
}

// backlogPays reports whether a read from the top would step over many deleted entries or waiters, or meet other processes.
func (p *pick) backlogPays() bool {
	return p.q.backlog.inARow >= longBacklog || len(p.q.passed) > 0 || p.hasRivals()
}

// findFront learns where the backlog now begins. It picks nothing there, since at the top all processes would meet.
func (p *pick) findFront(ctx context.Context) error {
	raws, err := p.db.ReadAll(ctx, schema.Ready, Ready(p.q.name, p.conditions),
		options.Find().SetProjection(candidateFields).SetSort(ClaimOrder).SetLimit(1))
	if err != nil {
		return err
	}
	first, err := p.rules.Decode(ctx, raws) // a damaged signal can sort first, and has no place
	if len(first) > 0 {
		p.q.backlog.beginAt(first[0].Place, p.wanted)
	}
	return err
}

// isOutranked reports whether a signal above priority is ready. It reads the index
// backwards, because forwards it would step over the deleted entries.
func (p *pick) isOutranked(ctx context.Context, priority int) (bool, error) {
	urgent, err := p.db.ReadAll(ctx, schema.Ready, Ready(p.q.name, expr.Merge(p.conditions, bson.M{"priority": bson.M{"$gt": priority}})),
		db.Project("_id").SetSort(schema.Keys("priority", "-runAt")).SetLimit(1))
	return len(urgent) > 0, err
}

// isEnough reports whether a page will do. Fewer than are wanted will, if the rest would mean reading past long lines again.
func (p *pick) isEnough(read page) bool {
	return len(read.free) >= p.want.Max || len(read.free) > 0 && len(p.q.passed) > 0
}

// readOn returns what was read ahead if that is enough, and otherwise reads from the backlog's front. Where
// other processes compete, it starts a random number of batches on, so that they seldom try for the same one.
func (p *pick) readOn(ctx context.Context) (read page, err error) {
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
	return p.readEnough(ctx, onward, p.want.Max*int(rand.Float64()*p.skipRange))
}
