// Package simulate has the handler that only pretends to work, for demos and load tests.
package simulate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
)

// A Handler sleeps for its duration and succeeds, unless the payload has other
// orders: {"simulate": {"sleep": "5s", "fail": true}}.
type Handler time.Duration

type orders struct {
	Sleep *store.Duration `json:"sleep"`
	Fail  bool            `json:"fail"`
}

// Handle implements [worker.Handler].
func (h Handler) Handle(ctx context.Context, spin *worker.Spin) error {
	var payload struct {
		Simulate json.RawMessage `json:"simulate"`
	}
	var o orders
	// A payload need not be an object, but orders that are there must be readable.
	if json.Unmarshal(spin.Payload, &payload) == nil && payload.Simulate != nil {
		if err := wire.Unmarshal(payload.Simulate, "simulate", &o); err != nil {
			return worker.Permanent(fmt.Errorf(`read the payload's "simulate": %w`, err))
		}
	}
	sleep := time.Duration(h)
	if o.Sleep != nil {
		sleep = time.Duration(*o.Sleep)
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(sleep):
	}
	if o.Fail {
		return errors.New("simulated failure")
	}
	return nil
}
