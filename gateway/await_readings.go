package gateway

import (
	"context"
	"sync"
)

// readings are those under way, by the id of their signal.
type readings struct {
	mu   sync.Mutex
	byID map[string]*reading
}

func newReadings() *readings { return &readings{byID: map[string]*reading{}} }

// A reading makes one answer for all the calls that want it at the same time.
type reading struct {
	users  int // guarded by the mutex of its readings
	cancel context.CancelFunc

	// done is closed once the fields below it are set.
	done chan struct{}
	body []byte
	paid int64
	err  error
}

// join returns the reading of id that is under way, or else starts fill on a new one and says so.
func (rs *readings) join(id string, fill func(context.Context, *reading)) (r *reading, started bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r = rs.byID[id]
	started = r == nil
	if started {
		ctx, cancel := context.WithCancel(context.Background())
		r = &reading{cancel: cancel, done: make(chan struct{})}
		rs.byID[id] = r
		go func() {
			defer close(r.done)
			fill(ctx, r)
			rs.mu.Lock()
			defer rs.mu.Unlock()
			rs.forget(id, r)
		}()
	}
	r.users++
	return r, started
}

// leave reports whether the caller was the last to use r, which has then ended.
func (rs *readings) leave(id string, r *reading) (last bool) {
	rs.mu.Lock()
	r.users--
	last = r.users == 0
	if last {
		rs.forget(id, r)
	}
	rs.mu.Unlock()
	if last {
		r.cancel()
		<-r.done
	}
	return last
}

// forget lets nobody else join r. The caller holds the mutex.
func (rs *readings) forget(id string, r *reading) {
	if rs.byID[id] == r {
		delete(rs.byID, id)
	}
}
