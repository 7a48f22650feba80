package gateway

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/signal-spindle/spindle/store"
)

const maxRosterWorkers, maxRosterQueues = 10_000, 16

// A roster keeps the workers that claim through a gateway listed for operators. It checks
// each in about once a heartbeat, and many in one write. Forgetting one does no harm.
type roster struct {
	mu      sync.Mutex
	workers map[string]checkIn
	// next gathers the check-ins that come while writing is set.
	next    *checkIns
	writing bool
	// waiting has the workers of the long polls under way, whom renewal checks in again.
	waiting map[*store.WorkerInfo]struct{}
	renewal *time.Timer
}

type checkIn struct {
	at     time.Time
	queues []string
}

// checkIns are written together.
type checkIns struct {
	workers map[string]store.WorkerInfo
	// written is closed once err is set.
	written chan struct{}
	err     error
}

// note records that worker asked for queue. It returns the queues that the worker
// is known to serve, and whether to check it in now.
func (r *roster) note(worker, queue string, every time.Duration) (queues []string, due bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	last, known := r.workers[worker]
	if !known && (r.workers == nil || len(r.workers) == maxRosterWorkers) {
		r.workers = map[string]checkIn{}
	}
	queues = last.queues
	if !slices.Contains(queues, queue) && len(queues) < maxRosterQueues {
		queues = append(slices.Clip(queues), queue)
	} else if time.Since(last.at) < every {
		return queues, false
	}
	r.workers[worker] = checkIn{time.Now(), queues}
	return queues, true
}

// checkIn returns once worker is listed as serving its one queue, among any others.
func (s *server) checkIn(ctx context.Context, worker store.WorkerInfo) error {
	queues, due := s.roster.note(worker.ID, worker.Queues[0], s.cfg.Timing.Heartbeat)
	if !due {
		return nil
	}
	worker.Queues = queues
	batch := s.checkInSoon(worker)
	select {
	case <-batch.written:
		return batch.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// checkInSoon adds workers to the next write, which begins at once unless another is under way.
func (s *server) checkInSoon(workers ...store.WorkerInfo) *checkIns {
	r := &s.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.next == nil {
		r.next = &checkIns{workers: map[string]store.WorkerInfo{}, written: make(chan struct{})}
	}
	for _, worker := range workers {
		r.next.workers[worker.ID] = worker
	}
	if !r.writing {
		r.writing = true
		go s.writeCheckIns()
	}
	return r.next
}

func (s *server) writeCheckIns() {
	for batch := s.roster.takeNext(); batch != nil; batch = s.roster.takeNext() {
		batch.err = s.store.CheckInAll(s.running, slices.Collect(maps.Values(batch.workers)))
		close(batch.written)
	}
}

// takeNext returns what to write next. After nil, the writer must stop.
func (r *roster) takeNext() (batch *checkIns) {
	r.mu.Lock()
	defer r.mu.Unlock()
	batch, r.next = r.next, nil
	r.writing = batch != nil
	return batch
}

// keepListed checks worker in once a heartbeat, together with all others that wait, until stop is called.
func (s *server) keepListed(worker store.WorkerInfo) (stop func()) {
	r := &s.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.renewal == nil {
		r.waiting, r.renewal = map[*store.WorkerInfo]struct{}{}, time.AfterFunc(s.cfg.Timing.Heartbeat, s.renewWaiting)
	}
	r.waiting[&worker] = struct{}{}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.waiting, &worker)
	}
}

func (s *server) renewWaiting() {
	var workers []store.WorkerInfo
	for _, worker := range s.roster.stillWaiting(s.cfg.Timing.Heartbeat) {
		worker.Queues, _ = s.roster.note(worker.ID, worker.Queues[0], 0)
		workers = append(workers, worker)
	}
	if len(workers) > 0 {
		s.checkInSoon(workers...) // if this fails, the next renewal makes up for it
	}
}

// stillWaiting returns the workers to renew now. If there are any, it arranges the next renewal.
func (r *roster) stillWaiting(every time.Duration) (workers []store.WorkerInfo) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for worker := range r.waiting {
		workers = append(workers, *worker)
	}
	if len(workers) == 0 {
		r.renewal = nil
	} else {
		r.renewal.Reset(every)
	}
	return workers
}
