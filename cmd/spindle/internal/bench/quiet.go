package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
)

// The cases here are about a pool that has little or nothing new to do.

// while runs a component for as long as measure takes.
func while(ctx context.Context, run func(context.Context) error, measure func() error) error {
	ctx, stop := context.WithCancel(ctx)
	var group errgroup.Group
	group.Go(func() error { return run(ctx) })
	err := measure()
	stop()
	return cmp.Or(err, group.Wait())
}

// withPool runs a pool on a client of its own, as another process would have.
// It gives measure the number of commands that the pool has sent so far.
func (r *run) withPool(ctx context.Context, s scratch, cfg worker.Config, handle worker.HandlerFunc, measure func(commands func() int64) error) error {
	return r.withStore(ctx, s, func(st *store.Store, sent *traffic) error {
		cfg.Queues = []string{queue}
		pool, err := worker.New(st, cfg, handle)
		if err != nil {
			return err
		}
		return while(ctx, pool.Run, func() error { return measure(sent.commands.Load) })
	})
}

// await waits for a handler to say something.
func await[T any](ctx context.Context, from <-chan T) (value T, err error) {
	select {
	case value = <-from:
		return value, nil
	case <-ctx.Done():
		return value, ctx.Err()
	case <-time.After(stallLimit):
		return value, errors.New("a signal did not spin")
	}
}

// percentile returns the pth percentile, in milliseconds.
func percentile(samples []time.Duration, p int) float64 {
	slices.Sort(samples)
	return float64(samples[(len(samples)*p+99)/100-1]) / float64(time.Millisecond)
}

// settle is the pause before each sample, in which all falls idle again.
const settle = 10 * time.Millisecond

// timeWrite times one majority write.
func (s scratch) timeWrite(ctx context.Context) (time.Duration, error) {
	time.Sleep(settle)
	began := time.Now()
	_, err := s.db.Collection("writes").InsertOne(ctx, bson.M{"payload": payload})
	return time.Since(began), err
}

// latency times single signals from Submit to their handler, in turn with single
// majority writes.
func (r *run) latency(ctx context.Context) error {
	n := min(r.Signals/50, 1000)
	r.say("Submit to handler start: %d signals, one at a time", n)
	var writes, starts []time.Duration
	return r.inScratch(ctx, func(s scratch) error {
		started := make(chan time.Time, n)
		handle := func(context.Context, *worker.Spin) error {
			started <- time.Now()
			return nil
		}
		return r.withPool(ctx, s, worker.Config{}, handle, func(func() int64) error {
			for i := range n {
				write, err := s.timeWrite(ctx)
				if err != nil {
					return err
				}
				writes = append(writes, write)

				time.Sleep(settle)
				began := time.Now()
				if _, err := s.store.Submit(ctx, store.Request{Queue: queue, Payload: payload, Fingerprint: strconv.Itoa(i)}); err != nil {
					return err
				}
				at, err := await(ctx, started)
				if err != nil {
					return err
				}
				starts = append(starts, at.Sub(began))
			}
			r.report.add("Baseline: one majority write, p99", percentile(writes, 99), "ms")
			r.report.add("Submit to handler start, p99", percentile(starts, 99), "ms")
			r.report.check("against one write", percentile(starts, 99)/percentile(writes, 99), times, atMost(5))
			return nil
		})
	})
}

// heartbeat counts all that a pool sends while every slot is busy.
func (r *run) heartbeat(ctx context.Context) error {
	const beats = 4
	n, timing := min(r.Signals/10, 10_000), store.Timing{Heartbeat: time.Second}
	r.say("Heartbeats: %d spins in flight", n)
	return r.inScratch(ctx, func(s scratch) error {
		if err := s.fill(ctx, n, 0); err != nil {
			return err
		}
		started, finish := make(chan struct{}, n), make(chan struct{})
		handle := func(context.Context, *worker.Spin) error {
			started <- struct{}{}
			<-finish
			return nil
		}
		err := r.withPool(ctx, s, worker.Config{Concurrency: n, Timing: timing}, handle, func(commands func() int64) error {
			defer close(finish)
			for range n {
				if _, err := await(ctx, started); err != nil {
					return err
				}
			}
			before := commands()
			pace.Sleep(ctx, beats*timing.Heartbeat)
			r.report.addChecked(fmt.Sprintf("Heartbeat, %d spins in flight", n), float64(commands()-before)/beats, "commands", atMost(10))
			return nil
		})
		return cmp.Or(err, s.verify(ctx, n))
	})
}

// idleSpan is how long idling is watched.
func (r *run) idleSpan() time.Duration {
	return min(max(time.Duration(r.Signals)*300*time.Microsecond, 2*time.Second), 30*time.Second)
}

func (r *run) idle(ctx context.Context) error {
	span := r.idleSpan()
	r.say("Idle worker: %v", span)
	return r.inScratch(ctx, func(s scratch) error {
		handle := func(context.Context, *worker.Spin) error { return nil }
		return r.withPool(ctx, s, worker.Config{}, handle, func(commands func() int64) error {
			pace.Sleep(ctx, time.Second) // its start is not idling
			before := commands()
			pace.Sleep(ctx, span)
			r.report.addChecked("Idle worker, one queue", float64(commands()-before)/span.Seconds(), "commands/s", atMost(2))
			return ctx.Err()
		})
	})
}
