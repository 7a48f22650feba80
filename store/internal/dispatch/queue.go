package dispatch

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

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
	passed []string
	// backlog is under pickLock.
	backlog backlog
	// ungrouped is under pickLock.
	ungrouped ungroupedFront
	// groups is under pickLock.
	groups  groupCount
	parking parking
	alarm   alarm
	// unparkingWanted is set while unparkWanted runs.
	unparkingWanted atomic.Bool
	locks           Locks

	mu sync.Mutex
	// reserved has the id and the target of each candidate whose claim is in flight.
	reserved map[string]string
	// skipRange is how many batches a pick chooses among. It grows as races are lost
	// to other processes, and shrinks as they are won.
	skipRange float64
	// lostRace says that a candidate was not won, since the last pick began.
	lostRace bool
	// requeued says that this process has put a signal back, since the last pick began.
	requeued bool
	// futileRounds counts the rounds in a row that began with one of fronts, and won nothing.
	futileRounds int
	// fronts are the last signals that rounds began with. One would not do: through
	// a mongos, signals that tie in the claim order take turns at being first.
	fronts []string
}

// mostFronts allows for a tie on each of so many shards.
const mostFronts = 32

const maxSkipRange = 16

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
	reserved           map[string]string
	wereLocked         map[string]bool
	skipRange          float64
	lostRace, requeued bool
}

// hasRivals reports whether races have lately been lost to other processes.
func (s snapshot) hasRivals() bool { return s.skipRange > 1 }

func (s snapshot) isReserved(id string) bool {
	_, reserved := s.reserved[id]
	return reserved
}

func (q *queueState) snapshot() snapshot {
	q.mu.Lock()
	defer q.mu.Unlock()
	reserved := maps.Clone(q.reserved)
	// A locked signal that is due again counts as put back, or its target's next signal could overtake it.
	wereLocked, dueAgain := q.locks.setAside(reserved)
	s := snapshot{reserved: reserved, wereLocked: wereLocked, skipRange: q.skipRange, lostRace: q.lostRace, requeued: q.requeued || dueAgain}
	q.lostRace, q.requeued = false, false
	return s
}

// putBack notes that a signal is ready again, perhaps ahead of the backlog.
func (q *queueState) putBack() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.requeued = true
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
	switch {
	case won > 0:
		q.futileRounds = 0
	case slices.Contains(q.fronts, s.first):
		q.futileRounds++
	default:
		q.futileRounds, q.fronts = 0, append(q.fronts[max(len(q.fronts)+1-mostFronts, 0):], s.first)
	}
	lost := len(s.Candidates) - won
	q.lostRace = q.lostRace || lost > 0
	if lost*4 > len(s.Candidates) {
		q.skipRange = min(q.skipRange+2, maxSkipRange)
	} else {
		q.skipRange = max(q.skipRange*0.95, 1)
	}
}
