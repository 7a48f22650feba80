package dispatch

import (
	"sync"
	"time"
)

const (
	// A locked signal is passed over for firstRest, and then for twice as long each time up to longestRest.
	firstRest, longestRest = 500 * time.Millisecond, 4 * time.Second
	// locksLast is how long a lock is remembered.
	locksLast = 10 * time.Second
)

// Locks is what claims have learned of the open transactions that hold a queue's
// signals. It is safe for concurrent use.
type Locks struct {
	mu sync.Mutex
	// met has each candidate whose claim ran into a transaction, by id.
	met map[string]lock
	// expectedUntil is when claims may stop expecting more.
	expectedUntil time.Time
}

type lock struct {
	target string
	at     time.Time
	rest   time.Duration
	// rested is set once a pick has seen that its rest is over.
	rested bool
}

// Met makes picks pass over a candidate for a while. Once may be a lost race; twice is a lock.
func (l *Locks) Met(c Candidate) {
	if c.WasLocked {
		l.Expect()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.met == nil {
		l.met = map[string]lock{}
	}
	l.met[c.ID] = lock{target: c.Target, at: time.Now(), rest: min(max(2*l.met[c.ID].rest, firstRest), longestRest)}
}

// Expect notes that some signal of the queue is locked.
func (l *Locks) Expect() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expectedUntil = time.Now().Add(locksLast)
}

// Expected reports whether a claim should be made in a way that cannot wait for a lock.
func (l *Locks) Expected() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Now().Before(l.expectedUntil)
}

// setAside adds the signals that are resting to reserved, and returns the ids of those that are due another try.
// It also reports whether the rest of any has ended since the last call.
func (l *Locks) setAside(reserved map[string]string) (due map[string]bool, anyNew bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.met) == 0 {
		return nil, false
	}
	due = map[string]bool{}
	for id, lock := range l.met {
		switch age := time.Since(lock.at); {
		case age < lock.rest:
			reserved[id] = lock.target
		case age < locksLast:
			anyNew = anyNew || !lock.rested
			lock.rested = true
			due[id], l.met[id] = true, lock
		default:
			delete(l.met, id)
		}
	}
	return due, anyNew
}
