package dispatch

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/semaphore"

	"github.com/signal-spindle/spindle/internal/pace"
)

// A queueState is what this process knows about one queue.
type queueState struct {
	name string
	// users counts those that have acquired it, under the dispatcher's mutex.
	users int
	// wakeup holds a hint that the queue may have work.
	wakeup chan struct{}
	turn   turn
	// pickLock lets one claimer pick at a time.
	pickLock *semaphore.Weighted
	// emptyAt is when the last read began that found nothing for any claimer, under pickLock.
	emptyAt time.Time
	// passed has the targets whose waiters picks read past, under pickLock.
	passed  []string
	parking parking
	// unparkingWanted is set while unparkWanted runs.
	unparkingWanted atomic.Bool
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
	// futileRounds counts the rounds in a row that began with the signal futileAt, and won nothing.
	futileRounds int
	futileAt     string
}

// A cursor is a position in the claim order.
type cursor struct {
	priority int64
	runAt    time.Time
}

// cursorAt returns a document's position, or false if it has none.
func cursorAt(raw bson.Raw) (cursor, bool) {
	priority, hasPriority := raw.Lookup("priority").AsInt64OK()
	runAt, hasRunAt := raw.Lookup("runAt").TimeOK()
	return cursor{priority, runAt}, hasPriority && hasRunAt
}

func (c cursor) isBefore(other cursor) bool {
	return c.priority > other.priority || c.priority == other.priority && c.runAt.Before(other.runAt)
}

const (
	maxSkipRange = 16
	// Picks read from the cursor once longBacklog signals have been claimed without
	// a break, or other processes compete for them, or there are waiters to read past.
	longBacklog = 1000
	// cursorLasts is how often a pick reads from the top all the same. It is thus the
	// longest that a signal which another process put back is passed over.
	cursorLasts = 500 * time.Millisecond
)

func newQueueState(name string) *queueState {
	return &queueState{
		name: name, wakeup: make(chan struct{}, 1), turn: turn{taken: make(chan struct{}, 1)}, pickLock: semaphore.NewWeighted(1),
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

// snapshot needs pickLock.
func (q *queueState) snapshot() snapshot {
	q.mu.Lock()
	defer q.mu.Unlock()
	s := snapshot{reserved: maps.Clone(q.reserved), skipRange: q.skipRange, requeues: q.requeues}
	s.wereLocked = q.locks.setAside(s.reserved)
	if (q.backlogClaims >= longBacklog || q.skipRange > 1 || len(q.passed) > 0) && time.Since(q.topReadAt) < cursorLasts {
		s.cursor = q.cursor
	}
	return s
}

// foundBacklog moves the cursor to the first document of a read that got all that
// it asked for. It does not if a signal was put back since the read began.
func (q *queueState) foundBacklog(began snapshot, first bson.Raw, fromTop bool) {
	at, sound := cursorAt(first)
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.requeues != began.requeues || !sound {
		return
	}
	q.cursor = &at
	if fromTop {
		q.topReadAt = time.Now()
	}
}

func (q *queueState) backlogEnded() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.cursor, q.backlogClaims = nil, 0
}

func (q *queueState) forgetCursor() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.cursor = nil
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

func (q *queueState) reservedTargets() []string {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Collect(maps.Values(q.reserved))
}

func (q *queueState) foundNothing() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.futileRounds = 0
}

// rest returns how long to leave hints unheard, up to limit. It is 0 unless
// claims keep being offered the same signals and win none.
func (q *queueState) rest(limit time.Duration) time.Duration {
	const tolerated, first = 4, 5 * time.Millisecond
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.futileRounds <= tolerated {
		return 0
	}
	return pace.Backoff(q.futileRounds-tolerated, first, limit)
}

// unreserve ends the reservations of a selection, and learns from how many were won.
func (q *queueState) unreserve(s *Selection, won int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, c := range s.Candidates {
		delete(q.reserved, c.ID)
	}
	if won > 0 || s.first != q.futileAt {
		q.futileRounds, q.futileAt = 0, s.first
	} else {
		q.futileRounds++
	}
	q.backlogClaims += won
	switch lost := len(s.Candidates) - won; {
	case s.metBusyTarget.Load():
		q.checkTargets.Store(true)
	case lost*4 > len(s.Candidates):
		q.skipRange = min(q.skipRange+2, maxSkipRange)
	default:
		q.skipRange = max(q.skipRange*0.95, 1)
	}
}
