package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// A Kind is a sort of work whose payload is a T. Declare it once, for the producer
// and the worker to share. Only Name is required.
type Kind[T any] struct {
	// Name is [Request.Kind].
	Name string
	// Queue is [Request.Queue].
	Queue string
	// Priority is [Request.Priority].
	Priority int
	// MaxAttempts is [Request.MaxAttempts].
	MaxAttempts int
	// AtMostOnce is [Request.AtMostOnce].
	AtMostOnce bool
	// MaxRun is [Request.MaxRun].
	MaxRun time.Duration
}

// Request returns a request of this kind, on which further fields can be set. If
// payload cannot be written as JSON, the request is refused when it is submitted.
func (k Kind[T]) Request(payload T) Request {
	req := Request{Kind: k.Name, Queue: k.Queue, Priority: k.Priority, MaxAttempts: k.MaxAttempts, AtMostOnce: k.AtMostOnce, MaxRun: k.MaxRun}
	req.Payload, req.unencodable = json.Marshal(payload)
	return req
}

// OutputOf returns the output of a Completed signal. If there is none to give, the error says why.
func OutputOf[T any](signal Signal) (output T, err error) {
	switch last := len(signal.History) - 1; {
	case signal.Phase != Completed && last >= 0:
		err = fmt.Errorf("it is %s, after: %s", signal.Phase, signal.History[last].Error)
	case signal.Phase != Completed:
		err = fmt.Errorf("it is %s", signal.Phase)
	case signal.OutputDropped != "":
		err = errors.New(signal.OutputDropped)
	case signal.Output == nil:
		err = errors.New("it has none, or comes from a listing")
	default:
		err = json.Unmarshal(signal.Output, &output)
	}
	return output, wrap("read the output of signal "+signal.ID, err)
}
