package demo

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store"
)

// clockError allows for a finish being timed by a worker's reading of the database's clock. It is less than a spin takes.
const clockError = 500 * time.Millisecond

func (d *demo) join(ctx context.Context) error {
	parts := []string{"backup/db-1", "backup/db-2", "backup/db-3"}
	signals, err := d.runWhole(ctx, "JOINED three backups into one report.",
		append(seq.Map(parts, named), store.Request{Queue: queue, Fingerprint: "report/backups", After: parts}))
	if err != nil {
		return err
	}
	report := signals[len(parts)]
	for _, part := range signals[:len(parts)] {
		if part.Phase != store.Completed || report.Phase != store.Completed || report.StartedAt.Before(part.FinishedAt.Add(-clockError)) {
			return fmt.Errorf("%s (%s) should have run after %s (%s)", report.Fingerprint, report.Phase, part.Fingerprint, part.Phase)
		}
	}
	d.detail("The report ran once, after all %d.", report.Dependencies.Total)
	return nil
}

func (d *demo) chain(ctx context.Context) error {
	charge := named("charge/order-7")
	charge.MaxAttempts, charge.Payload = 1, json.RawMessage(`{"simulate": {"fail": true}}`)
	signals, err := d.runWhole(ctx, "CHAINED reserve, charge, ship and mail for order 7. The charge is set to fail.",
		store.Chain(named("reserve/order-7"), charge, named("ship/order-7"), named("mail/order-7")))
	if err != nil {
		return err
	}
	failed := signals[1]
	d.say("%s is %s.", failed.Fingerprint, failed.Phase)
	for _, s := range signals[2:] {
		if s.CancelCause != failed.ID || s.Attempt > 0 {
			return fmt.Errorf("%s should have been cancelled for %s, but is %s", s.Fingerprint, failed.Fingerprint, s.Phase)
		}
		d.detail("%s is cancelled, and never began.", s.Fingerprint)
	}
	d.detail("Retrying the charge would bring both back.")
	return nil
}

// named returns a request that has name for its fingerprint and its ref.
func named(name string) store.Request {
	return store.Request{Queue: queue, Fingerprint: name, Ref: name}
}

// runWhole submits a batch, says so, and returns its signals, in the same order, once all have ended.
func (d *demo) runWhole(ctx context.Context, news string, reqs []store.Request) (ended []store.Signal, err error) {
	results, err := d.stack.Store.SubmitBatch(ctx, reqs)
	if err != nil {
		return nil, err
	}
	d.say("%s", news)
	err = d.until(ctx, "the batch to end", func() bool {
		ended = nil
		for _, result := range results {
			ended = append(ended, d.where(func(s store.Signal) bool { return s.ID == result.ID && s.Phase.Terminal() })...)
		}
		return len(ended) == len(reqs)
	})
	return ended, err
}
