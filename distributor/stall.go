package distributor

import (
	"sync"
	"time"
)

// A stall measures how long a distributor has led without being able to reclaim. Only
// being able again ends it, so it adds up over terms. It is safe for concurrent use.
type stall struct {
	// patience is the length of a stall that is no fault: enough for two outages and their grace.
	patience time.Duration

	mu      sync.Mutex
	notedAt time.Time
	lasted  time.Duration
	// inherited is the part of lasted that belongs to earlier terms.
	inherited time.Duration
	// failing says that the last sweep could not reclaim.
	failing bool
}

func newStall(cfg Config) *stall {
	return &stall{patience: 2 * (cfg.gracePeriod() + cfg.SweepEvery)}
}

// elected begins a term.
func (s *stall) elected() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.notedAt, s.inherited = time.Now(), s.lasted
}

func (s *stall) swept(failed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failing = failed
}

// note is told after each of a leader's probes whether grace is over, and returns the stall's length.
func (s *stall) note(graceIsOver bool) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if graceIsOver && !s.failing {
		s.lasted, s.inherited = 0, 0
	} else {
		s.lasted += now.Sub(s.notedAt)
	}
	s.notedAt = now
	return s.lasted
}

// mustGiveWay reports whether this term has been stalled for too long.
func (s *stall) mustGiveWay() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lasted-s.inherited > s.patience
}
