package worker

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/logs"
	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/store"
)

// Config shapes a [Pool]. A zero field takes its default.
type Config struct {
	// Queues share the pool's slots. The default is the queue "default", or for a [Mux] the queues of its kinds.
	Queues []string
	// QueueSlots caps the slots that some of the queues may have at once, so that slow work leaves room for the rest.
	QueueSlots map[string]int
	// Kinds has limits for some kinds, whichever queue they come from.
	Kinds map[string]KindLimits
	// Concurrency is how many spins may run at once. The default is 8.
	Concurrency int
	// MaxHeldBytes bounds the payloads of the pool's claims: with less than the largest payload
	// to spare, it leaves slots empty. The default is 256 MiB, and the least is 2 MiB.
	MaxHeldBytes int64
	// ID names the worker to operators. The default is made of the host's name,
	// the process id and a few random letters.
	ID string

	// Timing sets the heartbeat and the reclaim window.
	Timing store.Timing
	// ClaimBatch is the most signals that one write may claim. The default is
	// 256; with 1, every claim is a findOneAndUpdate.
	ClaimBatch int
	// PollEvery is how often an idle queue is checked for what the change stream
	// cannot announce, such as a delay running out. The default is 1 s.
	PollEvery time.Duration
	// MaxRun is the limit of one spin, unless its signal or its kind has one. The default is 1 h.
	MaxRun time.Duration
	// Drain is how long spins may go on once Run's context has ended. The default is 30 s.
	Drain time.Duration

	// Logger is silent by default.
	Logger zerolog.Logger
	// Slog, if set, takes the place of Logger.
	Slog *slog.Logger
	// Registerer, if set, gets the pool's metrics.
	Registerer prometheus.Registerer
}

// KindLimits apply to one kind in one pool. A zero field sets no limit of its own.
type KindLimits struct {
	// Slots is how many may spin at once. The rest stay unclaimed, and other kinds overtake them.
	Slots int
	// MaxRun is the limit of one spin, unless its signal has one.
	MaxRun time.Duration
}

const (
	maxConcurrency = 100_000
	minHeldBytes   = 2 * store.MaxPayloadBytes
)

func (c Config) withDefaults() Config {
	c.Logger = logs.Pick(c.Logger, c.Slog)
	if len(c.Queues) == 0 {
		c.Queues = []string{defaults.Queue}
	}
	c.Queues = slices.Compact(slices.Sorted(slices.Values(c.Queues)))
	c.Kinds = maps.Clone(c.Kinds)
	c.Concurrency = cmp.Or(c.Concurrency, defaults.Concurrency)
	c.MaxHeldBytes = cmp.Or(c.MaxHeldBytes, defaults.MaxHeldBytes)
	if c.ID == "" {
		c.ID = fmt.Sprintf("%s-%d-%s", hostname(), os.Getpid(), strings.ToLower(rand.Text()[:4]))
	}
	c.Timing = c.Timing.WithDefaults()
	c.PollEvery = cmp.Or(c.PollEvery, defaults.PollEvery)
	c.MaxRun = cmp.Or(c.MaxRun, defaults.MaxRun)
	c.Drain = cmp.Or(c.Drain, defaults.Drain)
	return c
}

func hostname() string {
	name, _ := os.Hostname()
	return cmp.Or(name, "unknown")
}

// Validate returns a [*store.InvalidError] if [New] would refuse c.
func (c Config) Validate() error {
	c = c.withDefaults()
	invalid := func(field, reason string) error { return &store.InvalidError{Field: field, Reason: reason} }
	switch {
	case c.Concurrency < 1 || c.Concurrency > maxConcurrency:
		return invalid("Concurrency", fmt.Sprintf("must be from 1 to %d, not %d", maxConcurrency, c.Concurrency))
	case c.MaxHeldBytes < minHeldBytes:
		return invalid("MaxHeldBytes", fmt.Sprintf("must be at least 2 MiB, which is two of the largest payloads, not %d bytes", c.MaxHeldBytes))
	case c.PollEvery < 0:
		return invalid("PollEvery", "must not be negative")
	case c.MaxRun < 0:
		return invalid("MaxRun", "must not be negative")
	case c.Drain < 0:
		return invalid("Drain", "must not be negative")
	}
	for queue, n := range c.QueueSlots {
		switch {
		case !slices.Contains(c.Queues, queue):
			return invalid("QueueSlots", fmt.Sprintf("names %q, which is not one of the pool's queues", queue))
		case n < 1:
			return invalid("QueueSlots", fmt.Sprintf("must be 1 or more for %q, not %d", queue, n))
		}
	}
	for kind, limits := range c.Kinds {
		if limits.Slots < 0 || limits.MaxRun < 0 {
			return invalid("Kinds", fmt.Sprintf("must have no negative limit, as it does for %q", kind))
		}
	}
	for _, queue := range c.Queues {
		err := c.claimRequest(queue, 1).Validate()
		if bad, ok := errors.AsType[*store.InvalidError](err); ok {
			ours := map[string]string{"queue": "Queues", "worker": "ID", "Batch": "ClaimBatch"}
			bad.Field = cmp.Or(ours[bad.Field], bad.Field)
			return bad
		}
	}
	return nil
}

func (c Config) claimRequest(queue string, slots int) store.ClaimRequest {
	return store.ClaimRequest{Queue: queue, Worker: c.ID, Max: slots, Batch: c.ClaimBatch, Acknowledge: true, Timing: c.Timing}
}

// retryWait is the pause after a write's nth failure in a row. It stays well
// under a heartbeat, which is all that a distributor waits after an outage.
func (c Config) retryWait(failures int) time.Duration {
	limit := min(c.Timing.Heartbeat/4, 2*time.Second)
	return pace.Backoff(failures, limit/32, limit)
}
