package bench

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
)

// join compares what each parent costs in a large join and in one of a tenth the size.
func (r *run) join(ctx context.Context) error {
	large := min(r.Signals, store.MaxAfter)
	if r.lacksTransactions("Joins") {
		return nil
	}
	var perParent []float64
	for _, parents := range []int{large / 10, large} {
		name := fmt.Sprint("Join of ", parents)
		r.say("%s", name)
		err := r.inScratch(ctx, func(s scratch) error {
			submitting, running, err := r.timeJoin(ctx, s, parents)
			if err != nil {
				return err
			}
			each := func(d time.Duration) float64 { return d.Seconds() * 1000 / float64(parents) }
			perParent = append(perParent, each(running))
			r.report.add(name, each(running), "ms a parent")
			r.report.note("submission", each(submitting), "ms a parent")
			return s.verify(ctx, parents+1)
		})
		if err != nil {
			return err
		}
	}
	r.report.check("against a tenth the size", perParent[1]/perParent[0], times, atMost(1))
	return nil
}

// timeJoin times the batch's submission, and then its run: from the first parent's spin until the join has read every input.
func (r *run) timeJoin(ctx context.Context, s scratch, parents int) (submitting, running time.Duration, err error) {
	reqs, join := make([]store.Request, parents), store.Request{Queue: queue, Kind: "join"}
	for i := range reqs {
		reqs[i] = store.Request{Queue: queue, Payload: payload, Ref: strconv.Itoa(i)}
		join.After = append(join.After, reqs[i].Ref)
	}
	began := time.Now()
	results, err := s.store.SubmitBatch(ctx, append(reqs, join))
	if err != nil {
		return 0, 0, err
	}
	submitting = time.Since(began)

	var first, joined atomic.Pointer[time.Time]
	handle := func(ctx context.Context, spin *worker.Spin) error {
		if first.CompareAndSwap(nil, new(time.Now())); spin.Kind != join.Kind {
			return spin.SetOutput(payload)
		}
		for input, err := range s.store.Inputs(ctx, spin.ID) {
			if err != nil || input.Output == nil {
				return worker.Permanent(fmt.Errorf("the join lacks the output of %s: %w", input.ID, err))
			}
		}
		joined.Store(new(time.Now()))
		return nil
	}
	if err := r.runUntilEnd(ctx, s, results[parents].ID, handle); err != nil {
		return 0, 0, err
	}
	return submitting, joined.Load().Sub(*first.Load()), nil
}

// runUntilEnd runs a pool until the signal with this id has completed.
func (r *run) runUntilEnd(ctx context.Context, s scratch, id string, handle worker.HandlerFunc) error {
	return r.withPool(ctx, s, worker.Config{Concurrency: 256}, handle, func(func() int64) error {
		ctx, cancel := context.WithTimeout(ctx, 5*stallLimit)
		defer cancel()
		// Await would keep a change stream open, at the pool's expense.
		for {
			signal, err := s.store.Get(ctx, id)
			switch {
			case err != nil, signal.Phase == store.Completed:
				return err
			case signal.Phase.Terminal():
				return fmt.Errorf("the last signal is %s: %v", signal.Phase, signal.History)
			}
			time.Sleep(10 * settle)
		}
	})
}

// chain times each link of a chain, from the return of one handler to the call of the next.
// Each handler times a majority write, so that both are measured in turn.
func (r *run) chain(ctx context.Context) error {
	n := min(r.Signals/50, 500)
	if r.lacksTransactions("Chains") {
		return nil
	}
	r.say("A chain of %d", n)
	return r.inScratch(ctx, func(s scratch) error {
		reqs := make([]store.Request, n)
		for i := range reqs {
			reqs[i] = store.Request{Queue: queue, Payload: payload}
		}
		results, err := s.store.SubmitBatch(ctx, store.Chain(reqs...))
		if err != nil {
			return err
		}
		type spun struct {
			began, ended time.Time
			write        time.Duration
		}
		spins := make(chan spun, n)
		err = r.runUntilEnd(ctx, s, results[n-1].ID, func(ctx context.Context, _ *worker.Spin) error {
			began := time.Now()
			write, err := s.timeWrite(ctx)
			if err != nil {
				return worker.Permanent(err)
			}
			spins <- spun{began, time.Now(), write}
			return nil
		})
		if err != nil {
			return err
		}
		var writes, links []time.Duration
		for last := <-spins; len(spins) > 0; {
			next := <-spins
			writes, links, last = append(writes, next.write), append(links, next.began.Sub(last.ended)), next
		}
		for _, p := range []int{50, 99} {
			write, link := percentile(writes, p), percentile(links, p)
			r.report.add(fmt.Sprint("Baseline: one majority write between links, p", p), write, "ms")
			r.report.add(fmt.Sprint("End of a link to the start of the next, p", p), link, "ms")
			r.report.check("against one write", link/write, times, atMost(10))
		}
		return s.verify(ctx, n)
	})
}
