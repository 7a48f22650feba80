package worker

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	"github.com/signal-spindle/spindle/internal/pace"
)

// A suspension keeps a pool from claiming while its handler cannot be started.
type suspension struct {
	// began gets a value at each failure to start.
	began chan struct{}

	mu sync.Mutex
	// cause is nil unless the pool is suspended.
	cause *startError
	// opened is closed, and replaced, to let each claimer make a trial or go on.
	opened chan struct{}
}

func newSuspension() *suspension {
	return &suspension{began: make(chan struct{}, 1), opened: make(chan struct{})}
}

func (s *suspension) begin(cause *startError) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cause = cause
	select {
	case s.began <- struct{}{}:
	default:
	}
}

func (s *suspension) current() (cause *startError, opened <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cause, s.opened
}

func (s *suspension) active() bool {
	cause, _ := s.current()
	return cause != nil
}

// open wakes the claimers. With ended, it first ends the suspension if that is still its cause.
func (s *suspension) open(ended *startError) (resumed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ended != nil && ended != s.cause {
		return false
	}
	if ended != nil {
		s.cause = nil
	}
	close(s.opened)
	s.opened = make(chan struct{})
	return s.cause == nil
}

// admit waits until a claimer may claim, and reports whether it may claim only one signal, as a trial.
func (s *suspension) admit(ctx context.Context) (trial bool) {
	cause, opened := s.current()
	if cause == nil {
		return false
	}
	select {
	case <-opened:
	case <-ctx.Done():
	}
	return s.active()
}

const (
	firstRecheck, slowestRecheck = 200 * time.Millisecond, 5 * time.Second
	// trialLasts is how long a trial must go without another failure to start.
	trialLasts = time.Second
)

// keepResuming ends each suspension once its cause has gone.
func (p *Pool) keepResuming(ctx context.Context) {
	trouble := pace.Trouble{Log: p.log, Doing: "start the handler, and so claim signals"}
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.suspension.began:
		}
		if p.suspension.active() {
			p.metrics.suspended.Inc()
			p.resume(ctx, &trouble)
			p.metrics.suspended.Dec()
		}
	}
}

func (p *Pool) resume(ctx context.Context, trouble *pace.Trouble) {
	for failures := 1; ; failures++ {
		cause, _ := p.suspension.current()
		trouble.Report(cause)
		if !pace.Sleep(ctx, pace.Backoff(failures, firstRecheck, slowestRecheck)) {
			return
		}
		cause, _ = p.suspension.current()
		if cause.recheck != nil {
			if err := cause.recheck(); err != nil {
				p.suspension.begin(&startError{error: err, recheck: cause.recheck})
				continue
			}
		}
		p.suspension.open(nil)
		if pace.Sleep(ctx, trialLasts) && p.suspension.open(cause) {
			trouble.Report(nil)
			return
		}
	}
}

// Ready returns nil unless the pool has stopped claiming because its handler cannot be
// started. Use it, with the store's Ping, in a readiness probe.
func (p *Pool) Ready() error {
	if cause, _ := p.suspension.current(); cause != nil {
		return suspendedError{cause}
	}
	return nil
}

type suspendedError struct{ cause error }

func (e suspendedError) Error() string {
	return "the worker claims nothing, because its handler cannot be started: " + e.cause.Error()
}

func (e suspendedError) Unwrap() error { return e.cause }

// ProbeCode lets a readiness probe show the error.
func (suspendedError) ProbeCode() string { return "handler_unavailable" }

// noteFailureToStart suspends the pool if r says that the handler could not begin, and
// decides what that means for the signal.
func (p *Pool) noteFailureToStart(a *activeClaim, r *result) {
	start, ok := errors.AsType[*startError](r.err)
	if !ok || IsPermanent(r.err) {
		return
	}
	if r.interrupted == nil {
		p.suspension.begin(start)
	}
	proved := start.certainty == handlerDidNothing || start.certainty == commandDidNothing && isCommand(p.handler)
	// A signal that may be retried anyway needs no proof that nothing happened.
	r.unstarted = (proved || !a.claim.Signal.AtMostOnce) && !IsUncertain(r.err)
	if !r.unstarted {
		r.err = Uncertain(r.err)
	}
}

// isCommand reports whether h is a Command and no more, so that nothing happens before its program starts.
func isCommand(h Handler) bool {
	switch h := h.(type) {
	case Command, *Command:
		return true
	case HandlerFunc: // all the method values of one method share their code
		return reflect.ValueOf(h).Pointer() == reflect.ValueOf(Command{}.Handle).Pointer()
	}
	return false
}
