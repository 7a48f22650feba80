package bench

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/store"
)

// Waiters have a store of their own, as another process would, so only the database can tell them of an ending.

// awaitLatency times single signals from just before their completion is sent until
// Await returns, in turn with single majority writes.
func (r *run) awaitLatency(ctx context.Context) error {
	n := min(r.Signals/50, 1000)
	r.say("Completion to Await: %d signals, one at a time", n)
	var writes, waits []time.Duration
	return r.inScratch(ctx, func(s scratch) error {
		if err := s.fill(ctx, n, 0); err != nil {
			return err
		}
		return r.withStore(ctx, s, func(waiter *store.Store, _ *traffic) error {
			for range n {
				write, err := s.timeWrite(ctx)
				if err != nil {
					return err
				}
				wait, err := s.timeAwait(ctx, waiter)
				if err != nil {
					return err
				}
				writes, waits = append(writes, write), append(waits, wait)
			}
			compare := func(p int) float64 {
				write, wait := percentile(writes, p), percentile(waits, p)
				r.report.add(fmt.Sprint("Baseline: one majority write between waits, p", p), write, "ms")
				r.report.add(fmt.Sprint("Completion to Await, p", p), wait, "ms")
				return wait / write
			}
			r.report.note("against one write", compare(50), times)
			r.report.check("against one write", compare(99), times, atMost(5))
			return s.verify(ctx, n)
		})
	})
}

func (s scratch) timeAwait(ctx context.Context, waiter *store.Store) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, stallLimit)
	defer cancel()
	claims, err := s.store.Claim(ctx, store.ClaimRequest{Queue: queue, Worker: "bench", Max: 1, Acknowledge: true})
	if err != nil || len(claims) == 0 {
		return 0, errors.Join(errors.New("a signal could not be claimed"), err)
	}
	claims[0].SetOutput(payload)

	var sent, returned time.Time
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		_, err := waiter.Await(ctx, claims[0].Signal.ID)
		returned = time.Now()
		return err
	})
	group.Go(func() error {
		time.Sleep(settle) // so that the waiter has had its first look
		sent = time.Now()
		return s.store.Complete(ctx, claims[0])
	})
	err = group.Wait()
	return returned.Sub(sent), err
}

// A cost is what a store asks of the database in a second.
type cost struct{ commands, documents float64 }

// idleWaiters compares many waiters, each for a signal of its own, with one.
func (r *run) idleWaiters(ctx context.Context) error {
	const many = 1000
	// At full size the span takes in one of the rare looks that waiters take unprompted.
	span := r.idleSpan()
	return r.inScratch(ctx, func(s scratch) error {
		if err := s.fill(ctx, many, 0); err != nil {
			return err
		}
		page, err := s.store.List(ctx, store.Filter{}, "", many)
		if err != nil {
			return err
		}
		for _, signals := range [][]store.Signal{page.Signals[:1], page.Signals} {
			name := fmt.Sprint("Idle waiters, ", len(signals))
			r.say("%s: %v", name, span)
			c, err := r.costOfWaiting(ctx, s, signals, span)
			if err != nil {
				return err
			}
			r.report.addChecked(name, c.commands, "commands/s", atMost(2))
			r.report.note("documents read", c.documents, "per second")
		}
		return nil
	})
}

func (r *run) costOfWaiting(ctx context.Context, s scratch, signals []store.Signal, span time.Duration) (c cost, err error) {
	err = r.withStore(ctx, s, func(waiter *store.Store, sent *traffic) error {
		var waiting sync.WaitGroup
		defer waiting.Wait()
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		var gaveUp atomic.Pointer[error]
		for _, signal := range signals {
			waiting.Go(func() {
				_, err := waiter.Await(ctx, signal.ID)
				gaveUp.Store(&err)
			})
		}
		pace.Sleep(ctx, time.Second) // their first look is not idling
		commands, documents := sent.commands.Load(), sent.documents.Load()
		pace.Sleep(ctx, span)
		c = cost{float64(sent.commands.Load()-commands) / span.Seconds(), float64(sent.documents.Load()-documents) / span.Seconds()}
		if err := gaveUp.Load(); err != nil {
			return errors.Join(errors.New("a waiter stopped waiting"), *err)
		}
		return ctx.Err()
	})
	return c, err
}
