package bench

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/store"
)

// At fullSize, a worker has twice as many large signals as slots, and a spin outlasts a heartbeat.
const (
	fullSize      = 100_000
	largeSignals  = 2000
	largeSlots    = 1000
	largeSpin     = 15 * time.Second
	largePayload  = 1_000_000
	largeFillStep = 50
)

// quickRecovery is what docs/production.md suggests for recovery within about a minute.
var quickRecovery = store.Timing{Heartbeat: 10 * time.Second, ReclaimAfter: time.Minute}

// largePayloads measures the memory of a worker that has more slots than room for their payloads.
func (r *run) largePayloads(ctx context.Context) error {
	const name = "Payloads of 1 MB, 1,000 slots"
	scale := min(float64(r.Signals)/fullSize, 1)
	d := drain{signals: int(largeSignals * scale), processes: 1}
	spin := time.Duration(float64(largeSpin) * scale)
	r.say("%s: %d signals, %v each", name, d.signals, spin)

	return r.inScratch(ctx, func(s scratch) error {
		if err := s.fillLarge(ctx, d.signals); err != nil {
			return err
		}
		f, err := startFleet(ctx, r.Worker, d, order{URI: r.URI, Database: s.db.Name(), Slots: largeSlots, Timing: quickRecovery, Spin: spin})
		if err != nil {
			return err
		}
		rate, err := perSecond(d.signals, func() error {
			if err := f.spinAll(ctx, r.say); err != nil {
				return err
			}
			return s.awaitCompletions(ctx)
		})
		memoryMiB, stopErr := f.stop()
		if f.cancelled > 0 {
			return cmp.Or(ctx.Err(), fmt.Errorf("%d spins were cancelled, in a worker that took %.0f MiB", f.cancelled, memoryMiB))
		}
		if err := cmp.Or(stopErr, err); err != nil {
			return err
		}
		r.report.add(name, rate, signalsPerSecond)
		r.report.note("spins cancelled", float64(f.cancelled), "spins")
		r.report.check("worker memory", memoryMiB, "MiB", atMost(600))
		return s.verify(ctx, d.signals)
	})
}

func (s scratch) fillLarge(ctx context.Context, n int) error {
	large := []byte(`"` + strings.Repeat("x", largePayload-2) + `"`)
	for from := 0; from < n; from += largeFillStep {
		reqs := make([]store.Request, min(largeFillStep, n-from))
		for i := range reqs {
			reqs[i] = store.Request{Queue: queue, Payload: large}
		}
		if _, err := s.store.SubmitBatch(ctx, reqs); err != nil {
			return err
		}
	}
	return nil
}
