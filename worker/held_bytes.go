package worker

import (
	"context"

	"golang.org/x/sync/semaphore"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/store"
)

// heldBytes is a pool's room for payloads.
type heldBytes struct{ room *semaphore.Weighted }

func newHeldBytes(limit int64) heldBytes { return heldBytes{semaphore.NewWeighted(limit)} }

// An allowance is room that is reserved for one claim's payloads.
type allowance struct {
	heldBytes
	bytes int
}

// reserve waits until any one payload would fit, and then takes what else is free that the slots could use.
func (h heldBytes) reserve(ctx context.Context, slots int) (*allowance, error) {
	const largest = store.MaxPayloadBytes
	if err := h.room.Acquire(ctx, largest); err != nil {
		return nil, err
	}
	a := &allowance{h, largest}
	for a.bytes < min(slots*largest, defaults.BatchBytes) && h.room.TryAcquire(largest) {
		a.bytes += largest
	}
	return a, nil
}

// spend passes room on to a claim, until free is called. It has less than the payload only if
// that grew between its read and its claim.
func (a *allowance) spend(c *store.Claim) (free func()) {
	n, room := min(len(c.Signal.Payload), a.bytes), a.room
	a.bytes -= n
	return func() { room.Release(int64(n)) }
}

// close gives back what was not spent.
func (a *allowance) close() { a.room.Release(int64(a.bytes)) }
