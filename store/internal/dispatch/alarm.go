package dispatch

import (
	"sync"
	"time"
)

// An alarm notifies a queue at the earliest time that was asked for.
type alarm struct {
	mu    sync.Mutex
	timer *time.Timer
	at    time.Time
}

// NotifyAfter is [Dispatcher.Notify] after a wait, or sooner if an earlier one is still to come.
// It is for a claimer that a limit has refused. The races that were lost before that do not delay its next look.
func (d *Dispatcher) NotifyAfter(queue string, wait time.Duration) {
	q := d.acquire(queue)
	defer d.release(q)
	q.foundNothing()
	a, now := &q.alarm, time.Now()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.at.After(now) {
		if a.at.Before(now.Add(wait)) {
			return
		}
		a.timer.Stop()
	}
	a.at, a.timer = now.Add(wait), time.AfterFunc(wait, func() { d.Notify(queue) })
}

// LookBegins says that a claimer has come for work, though it may find that it must not pick. The next idle one can then be woken.
func (d *Dispatcher) LookBegins(queue string) {
	d.ifKnown(queue, func(q *queueState) { q.turn.pickBegins() })
}
