package dispatch

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/semaphore"
)

// A queueState is what this process knows about one queue.
type queueState struct {
	name string
	// users counts those that have acquired it, under the dispatcher's mutex.
	users int
	// wakeup holds a hint that the queue may have work.
	wakeup chan struct{}
	// pickLock lets one claimer pick at a time.
	pickLock *semaphore.Weighted
	// checkTargets is set while claims keep running into busy targets.
	checkTargets atomic.Bool
	locks        Locks

	mu sync.Mutex
	// reserved has the id and the target of each candidate whose claim is in flight.
	reserved map[string]string
	// skipRange is how many batches a pick chooses among. It grows as races are lost
	// to other processes, and shrinks as they are won.
	skipRange float64
	// cursor is where the backlog begins, or nil if there is none.
	cursor *cursor
	// topReadAt is when a read last made sure that nothing comes before the cursor.
	topReadAt time.Time
	// backlogClaims counts the signals claimed since the backlog began.
	backlogClaims int
	// requeues counts the times that this process has put a signal back.
	requeues int
}

// A cursor is a position in the claim order.
type cursor struct {
	priority int64
	runAt    time.Time
}

const (
	maxSkipRange = 16
	// Picks read from the cursor once longBacklog signals have been claimed without
	// a break, or other processes compete for them.
	longBacklog = 1000
	// cursorLasts is how often a pick reads from the top all the same. It is thus the
	// longest that a signal which another process put back is passed over.
	cursorLasts = 500 * time.Millisecond
)

func newQueueState(name string) *queueState {
	return &queueState{
		name: name, wakeup: make(chan struct{}, 1), pickLock: semaphore.NewWeighted(1),
		reserved: map[string]string{}, skipRange: 1,
	}
}

func (q *queueState) notify() {
	select {
	case q.wakeup <- struct{}{}:
	default:
	}
}

// A snapshot is a queueState as it stood when a pick began.
type snapshot struct {
	// reserved also has the locked signals that are not to be tried yet.
	reserved   map[string]string
	wereLocked map[string]bool
	skipRange  float64
	// cursor is nil if the pick must read from the top.
	cursor   *cursor
	requeues int
}

func (q *queueState) snapshot() snapshot {
	q.mu.Lock()
	defer q.mu.Unlock()
	s := snapshot{reserved: maps.Clone(q.reserved), skipRange: q.skipRange, requeues: q.requeues}
	s.wereLocked = q.locks.setAside(s.reserved)
	if (q.backlogClaims >= longBacklog || q.skipRange > 1) && time.Since(q.topReadAt) < cursorLasts {
		s.cursor = q.cursor
	}
	return s
}

// foundBacklog moves the cursor to the first document of a read that got all that
// it asked for. It does not if a signal was put back since the read began.
func (q *queueState) foundBacklog(began snapshot, first bson.Raw, fromTop bool) {
	priority, hasPriority := first.Lookup("priority").AsInt64OK()
	runAt, hasRunAt := first.Lookup("runAt").TimeOK()
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.requeues != began.requeues || !hasPriority || !hasRunAt {
		return
	}
	q.cursor = &cursor{priority, runAt}
	if fromTop {
		q.topReadAt = time.Now()
	}
}

func (q *queueState) backlogEnded() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.cursor, q.backlogClaims = nil, 0
}

// requeued notes that a signal is ready again, perhaps before the cursor.
func (q *queueState) requeued() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.cursor = nil
	q.requeues++
	q.notify()
}

func (q *queueState) reserve(candidates []Candidate) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, c := range candidates {
		q.reserved[c.ID] = c.Target
	}
}

// unreserve ends the reservations of candidates, and learns from how many were won.
func (q *queueState) unreserve(candidates []Candidate, won int, metBusyTarget bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, c := range candidates {
		delete(q.reserved, c.ID)
	}
	q.backlogClaims += won
	switch lost := len(candidates) - won; {
	case metBusyTarget:
		q.checkTargets.Store(true)
	case lost*4 > len(candidates):
		q.skipRange = min(q.skipRange+2, maxSkipRange)
	default:
		q.skipRange = max(q.skipRange*0.95, 1)
	}
}
