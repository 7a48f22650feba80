package worker

import (
	"errors"
	"fmt"
	"time"

	"github.com/signal-spindle/spindle/store"
)

// Permanent marks err as one that no retry can mend. It returns nil if err is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{marked{err}}
}

// IsPermanent reports whether err is, or wraps, an error from [Permanent].
func IsPermanent(err error) bool {
	_, ok := errors.AsType[permanentError](err)
	return ok
}

// RetryAfter asks for the next attempt after d, in place of the backoff. The
// failure costs an attempt like any other. It returns nil if err is nil.
func RetryAfter(d time.Duration, err error) error {
	if err == nil {
		return nil
	}
	return delayedError{marked{err}, d}
}

// RetryDelay returns the delay that err asks for, if it is or wraps an error
// from [RetryAfter].
func RetryDelay(err error) (d time.Duration, ok bool) {
	delayed, ok := errors.AsType[delayedError](err)
	return delayed.delay, ok
}

// Uncertain marks err as leaving it unknown whether the work took effect, as
// when a request times out. An at-most-once signal then goes to review instead
// of failing; any other is retried as usual. It returns nil if err is nil.
func Uncertain(err error) error {
	if err == nil {
		return nil
	}
	return uncertainError{marked{err}}
}

// IsUncertain reports whether err is, or wraps, an error from [Uncertain].
func IsUncertain(err error) bool {
	_, ok := errors.AsType[uncertainError](err)
	return ok
}

type (
	marked         struct{ error }
	permanentError struct{ marked }
	uncertainError struct{ marked }
	delayedError   struct {
		marked
		delay time.Duration
	}
)

func (m marked) Unwrap() error { return m.error }

// longestDelay is within what the store accepts.
const longestDelay = 10 * 365 * 24 * time.Hour

// failureOf reads a handler's error. It runs the user's Error method through
// fmt, which survives a panic there, as from a nil pointer in an interface.
func failureOf(err error) store.Failure {
	failure := store.Failure{Error: fmt.Sprint(err), Permanent: IsPermanent(err), Unknown: IsUncertain(err)}
	if delay, ok := RetryDelay(err); ok {
		failure.RetryAfter = min(max(delay, time.Millisecond), longestDelay)
	}
	return failure
}
