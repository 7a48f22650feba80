package worker

import (
	"context"
	"sync/atomic"
	"time"
)

// slots counts a pool's free slots. Queues that wait for one are served in turn,
// so a busy queue cannot starve the others. It also counts what is left of one
// queue's share of them, and is nil for a queue that may have them all.
type slots struct {
	free chan struct{}
	// promised counts the slots whose handler has returned, and whose result is
	// being stored.
	promised atomic.Int64
}

// gatherFor bounds the wait for promised slots, which an outage could hold up.
const gatherFor = 50 * time.Millisecond

func newSlots(n int) *slots {
	s := &slots{free: make(chan struct{}, n)}
	s.give(n)
	return s
}

// take waits for a slot, and takes up to limit. It returns 0 once ctx has ended.
//
// It also waits a moment for the slots that are promised by then. One claim of
// many is far cheaper than many of few, and slots that were once claimed apart
// would otherwise never come together again.
func (s *slots) take(ctx context.Context, limit int) (taken int) {
	switch {
	case ctx.Err() != nil:
		return 0
	case s == nil:
		return limit
	}
	select {
	case <-s.free:
	case <-ctx.Done():
		return 0
	}
	expected := 1 + int(s.promised.Load()) + len(s.free)
	timeUp := time.NewTimer(gatherFor)
	defer timeUp.Stop()
	for taken = 1; taken < limit; taken++ {
		select {
		case <-s.free:
			continue
		default:
		}
		if taken >= expected || s.promised.Load() == 0 && len(s.free) == 0 {
			break
		}
		select {
		case <-s.free:
		case <-timeUp.C:
			return taken
		}
	}
	return taken
}

func (s *slots) give(n int) {
	if s == nil {
		return
	}
	for range n {
		s.free <- struct{}{}
	}
}

func (s *slots) promise() {
	if s != nil {
		s.promised.Add(1)
	}
}

func (s *slots) keepPromise() {
	if s != nil {
		s.promised.Add(-1)
		s.give(1)
	}
}
