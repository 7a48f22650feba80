package store

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/store/internal/dispatch"
)

// A claim on a queue that has limits or a throttle takes three steps. It reads the quota, and goes no
// further if there is no room. It picks as many as fit. Then it claims them in a transaction
// that reads the quota again, which alone is binding: see claim_limit_write.go.

// errLimited stops a plain pick that has come upon limits or a throttle.
var errLimited = errors.New("the queue has limits")

// pausedOrLimited is a plain pick's one read of its queue's document.
func (s *Store) pausedOrLimited(ctx context.Context, queue string) (paused bool, err error) {
	policy, err := s.policyOf(ctx, queue)
	if err == nil && !policy.Paused && policy.restricts(s.db.At(time.Now())) {
		err = errLimited
	}
	return policy.Paused, err
}

// limitedQueues has the queues that this process last saw limited. It is only a hint.
type limitedQueues struct{ byName sync.Map }

// find returns nil unless the queue is among them.
func (l *limitedQueues) find(queue string) *limitedQueue {
	found, _ := l.byName.Load(queue)
	q, _ := found.(*limitedQueue)
	return q
}

func (l *limitedQueues) add(queue string) *limitedQueue {
	q, _ := l.byName.LoadOrStore(queue, &limitedQueue{turn: semaphore.NewWeighted(1)})
	return q.(*limitedQueue)
}

// A limitedQueue keeps one process's claimers from crowding a limited queue's document.
type limitedQueue struct {
	// turn lets one claim at a time, since their transactions would only conflict.
	turn *semaphore.Weighted
	// refusedAt is when the last look began that found nothing for any claimer, under turn.
	refusedAt time.Time
	// restUntil is when the next look may begin, under turn.
	restUntil time.Time
	// conflicts counts the transactions in a row that have met a locked signal, under turn.
	conflicts int
	// refusals counts the looks in a row that a limit has refused, since a claim last ended here.
	refusals atomic.Int64
}

const (
	// longestRest bounds the wait between two looks.
	longestRest = 25 * time.Millisecond
	// longestYield bounds the wait after another process's claim was in the way.
	longestYield = 200 * time.Millisecond
)

// seatFreed tells the claimers of a limited queue that one of its claims has ended.
func (s *Store) seatFreed(queue string) {
	if q := s.limited.find(queue); q != nil {
		q.refusals.Store(0)
		s.dispatch.Notify(queue)
	}
}

// claimLimited is one round of a claim. It reports false if no further round is of use.
func (s *Store) claimLimited(ctx context.Context, req ClaimRequest, want dispatch.Demand, round int) (claims []*Claim, offered bool, err error) {
	l, asked := s.limited.add(req.Queue), time.Now()
	waiting, cancel := context.WithTimeout(ctx, s.cfg.OpTimeout)
	defer cancel()
	if err := l.turn.Acquire(waiting, 1); err != nil {
		return nil, false, err
	}
	defer l.turn.Release(1)
	if l.refusedAt.After(asked) { // one look answers all who were waiting when it began
		return nil, false, nil
	}
	if rest := time.Until(l.restUntil); rest > 0 && !pace.Sleep(ctx, rest) {
		return nil, false, ctx.Err()
	}

	began := time.Now()
	s.dispatch.LookBegins(req.Queue)
	q, err := s.currentQuota(ctx, req.Queue)
	switch {
	case err != nil:
		return nil, false, err
	case !q.policy.restricts(q.now): // the next round is a plain one
		s.limited.byName.Delete(req.Queue)
		return nil, true, nil
	case q.policy.Paused:
		return nil, false, nil
	case !q.policy.Limits.IsZero() && s.db.Standalone(): // its data came from a replica set
		return nil, false, invalid("limits", needReplicaSet+", or clear them")
	case q.queue.room() > 0:
		claims, offered, err = s.offerWithin(ctx, l, q, req, want, round)
	}
	if offered || err != nil {
		l.refusals.Store(0)
		return claims, offered, err
	}
	if q.queue.room() == 0 || want.Only == nil && want.Room == nil { // so no other claimer would find more
		l.refusedAt = began
	}
	s.wakeWhenOpen(l, q, began)
	return nil, false, nil
}

// wakeWhenOpen follows a look that took nothing. If a limit was in the way, it has a claimer woken when there may be room.
func (s *Store) wakeWhenOpen(l *limitedQueue, q *quota, lookedAt time.Time) {
	wait, heldBack := q.opensIn()
	if !heldBack {
		return
	}
	wait = max(wait-time.Since(lookedAt), time.Millisecond)
	s.dispatch.NotifyAfter(q.policy.Queue, wait)
	if l.refusals.Add(1) > 2 { // or each submission to a full queue would cost a look
		l.restUntil = time.Now().Add(min(wait, longestRest))
	}
}

// offerWithin picks what q has room for, and claims it.
func (s *Store) offerWithin(ctx context.Context, l *limitedQueue, q *quota, req ClaimRequest, want dispatch.Demand, round int) (claims []*Claim, offered bool, err error) {
	want.Limited, want.Max = true, min(want.Max, q.queue.room())
	if q.policy.restrictsGroups(q.now) {
		want.Groups = q
	}
	// A transaction loses its whole batch over one signal, so after a few such it takes only the first.
	if l.conflicts >= 2 || req.Batch == 1 {
		want.Max = 1
	}
	var claimErr error
	began := time.Now()
	offered, err = s.dispatch.Offer(ctx, req.Queue, want, func(selection *dispatch.Selection) int {
		r := claimRound{Store: s, req: req, Selection: selection, oneByOne: round >= claimRounds/2}
		if q.policy.Limits.IsZero() { // a throttle counts nothing, and so needs no transaction
			claims, claimErr = r.claim(context.WithoutCancel(ctx))
		} else {
			claims, claimErr = r.claimCounted(context.WithoutCancel(ctx))
		}
		return len(claims)
	})
	switch b := q.queue.bound; {
	case !offered:
		return nil, false, err
	case errors.Is(claimErr, errSignalLocked):
		l.conflicts++
		return nil, true, nil
	case errors.Is(claimErr, errQueueBusy):
		// The other needs about as long as this try took, and a slow server is not helped by more of them.
		l.restUntil = time.Now().Add(pace.Backoff(round+1, min(4*time.Since(began), longestYield), longestYield))
		return nil, true, nil
	case !b.rate.IsZero() && b.burst > 1 && len(claims) >= q.queue.Bucket.room(b.burst):
		// The rate is used up. A part of the burst may gather at no loss, and one transaction then admits it all.
		l.restUntil = time.Now().Add(min(b.rate.timeFor(float64(b.burst)/4), longestRest))
	}
	l.conflicts = 0
	return claims, true, claimErr
}
