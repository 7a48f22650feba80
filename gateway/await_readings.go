package gateway

import (
	"context"
	"strings"
	"sync"
)

// A question is what calls must have in common to share an answer: their signal, and the queues that they may know of.
type question struct{ id, scope string }

func (c *call) question() question { return question{c.id(), strings.Join(c.principal.Scope, ",")} }

// readings are those under way.
type readings struct {
	mu         sync.Mutex
	byQuestion map[question]*reading
}

func newReadings() *readings { return &readings{byQuestion: map[question]*reading{}} }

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

// join returns the reading for q that is under way, or else starts fill on a new one and says so.
func (rs *readings) join(q question, fill func(context.Context, *reading)) (r *reading, started bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r = rs.byQuestion[q]
	started = r == nil
	if started {
		ctx, cancel := context.WithCancel(context.Background())
		r = &reading{cancel: cancel, done: make(chan struct{})}
		rs.byQuestion[q] = r
		go func() {
			defer close(r.done)
			fill(ctx, r)
			rs.mu.Lock()
			defer rs.mu.Unlock()
			rs.forget(q, r)
		}()
	}
	r.users++
	return r, started
}

// leave reports whether the caller was the last to use r, which has then ended.
func (rs *readings) leave(q question, r *reading) (last bool) {
	rs.mu.Lock()
	r.users--
	last = r.users == 0
	if last {
		rs.forget(q, r)
	}
	rs.mu.Unlock()
	if last {
		r.cancel()
		<-r.done
	}
	return last
}

// forget lets nobody else join r. The caller holds the mutex.
func (rs *readings) forget(q question, r *reading) {
	if rs.byQuestion[q] == r {
		delete(rs.byQuestion, q)
	}
}
