package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/gateway"
	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
)

// The cases here are about a little work beside a crowd that has none: of waiters, long polls or queues.

// behindWaiters times a few signals that come after the line of one busy target, and after none.
func (r *run) behindWaiters(ctx context.Context) error {
	waiters := min(r.Signals, 100_000)
	name := fmt.Sprintf("%d signals start, behind %d waiters", fewSignals, waiters)
	r.say("%s", name)
	var ms [3]float64
	for i, line := range []struct{ waiters, priority int }{{0, 0}, {waiters, 0}, {waiters, 1}} {
		err := r.inScratch(ctx, func(s scratch) error {
			took, err := r.timeStarts(ctx, s, line.waiters, line.priority)
			ms[i] = float64(took) / float64(time.Millisecond)
			return err
		})
		if err != nil {
			return err
		}
	}
	target := atMost(max(1000, math.Floor(3*ms[0])))
	r.report.add(fmt.Sprintf("Baseline: %d signals start", fewSignals), ms[0], "ms")
	r.report.addChecked(name, ms[1], "ms", target)
	r.report.check("of a higher priority", ms[2], "ms", target)
	return nil
}

const fewSignals = 20

// timeStarts returns how long a new pool takes to start the signals that are behind waiters.
func (r *run) timeStarts(ctx context.Context, s scratch, waiters, priority int) (took time.Duration, err error) {
	const target = "crowded"
	if err := s.submitAlike(ctx, 1+waiters, store.Request{Queue: queue, Target: target, Priority: priority, Payload: payload}); err != nil {
		return 0, err
	}
	holder, err := s.store.Claim(ctx, store.ClaimRequest{Queue: queue, Worker: "holder", Acknowledge: true})
	if err != nil || len(holder) == 0 {
		return 0, errors.Join(errors.New("the target could not be claimed"), err)
	}
	if err := s.fill(ctx, fewSignals, 1); err != nil {
		return 0, err
	}
	started := make(chan string, fewSignals+waiters)
	handle := func(_ context.Context, spin *worker.Spin) error {
		started <- spin.Target
		return nil
	}
	err = r.withPool(ctx, s, worker.Config{}, handle, func(func() int64) error {
		began := time.Now()
		for range fewSignals {
			on, err := await(ctx, started)
			if on == target {
				return errors.New("a waiter spun while its target was busy")
			}
			if err != nil {
				return err
			}
		}
		took = time.Since(began)
		return nil
	})
	return took, cmp.Or(err, s.verify(ctx, fewSignals))
}

func (s scratch) submitAlike(ctx context.Context, n int, req store.Request) error {
	for ; n > 0; n -= submitChunk {
		if _, err := s.store.SubmitBatch(ctx, slices.Repeat([]store.Request{req}, min(n, submitChunk))); err != nil {
			return err
		}
	}
	return nil
}

// besidePolls times claims through a gateway, alone and then beside long polls on another queue.
func (r *run) besidePolls(ctx context.Context) error {
	polls, samples := min(r.Signals/25, 4000), min(r.Signals/50, 200)
	r.say("A claim beside %d idle long polls", polls)
	return r.inScratch(ctx, func(s scratch) error {
		if err := s.fill(ctx, 2*samples, 0); err != nil {
			return err
		}
		return r.withGateway(ctx, s, func(c claimant, sent *traffic) error {
			alone, err := c.timeClaims(ctx, samples)
			if err != nil {
				return err
			}
			var polling sync.WaitGroup
			defer polling.Wait()
			ctx, stop := context.WithCancelCause(ctx)
			defer stop(nil)
			before := sent.commands.Load()
			for i := range polls {
				polling.Go(func() {
					_, err := c.claim(ctx, "idle", "poller-"+strconv.Itoa(i), "10m")
					stop(errors.Join(errors.New("a long poll stopped waiting"), err))
				})
			}
			if err := s.awaitWorkers(ctx, polls+1); err != nil {
				return cmp.Or(context.Cause(ctx), err)
			}
			pace.Sleep(ctx, time.Second) // their first look is not idling
			arrival := sent.commands.Load() - before
			beside, err := c.timeClaims(ctx, samples)
			if err != nil {
				return cmp.Or(context.Cause(ctx), err)
			}
			r.report.add("Baseline: an HTTP claim, p50", percentile(alone, 50), "ms")
			r.report.add(fmt.Sprintf("An HTTP claim beside %d idle polls, p50", polls), percentile(beside, 50), "ms")
			r.report.check("against one alone", percentile(beside, 50)/percentile(alone, 50), times, atMost(3))
			r.report.check("the same at p95", percentile(beside, 95)/percentile(alone, 95), times, atMost(3))
			r.report.note("the polls' arrival", float64(arrival), "commands")
			return nil
		})
	})
}

// awaitWorkers returns once n have checked in.
func (s scratch) awaitWorkers(ctx context.Context, n int) error {
	ctx, cancel := context.WithTimeout(ctx, stallLimit)
	defer cancel()
	for {
		listed, err := s.db.Collection(schema.Workers).CountDocuments(ctx, bson.M{})
		if err != nil || int(listed) >= n {
			return err
		}
		pace.Sleep(ctx, 50*time.Millisecond)
	}
}

// withGateway runs a gateway on a client of its own, as another process would have.
func (r *run) withGateway(ctx context.Context, s scratch, use func(claimant, *traffic) error) error {
	return r.withStore(ctx, s, func(st *store.Store, sent *traffic) error {
		g, err := gateway.New(st, gateway.Config{})
		if err != nil {
			return err
		}
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		c := claimant{&http.Client{Transport: &http.Transport{}}, "http://" + listener.Addr().String() + "/api/v1/claims"}
		return while(ctx, func(ctx context.Context) error { return g.Serve(ctx, listener) }, func() error {
			defer c.client.CloseIdleConnections()
			return use(c, sent)
		})
	})
}

// A claimant claims through a gateway.
type claimant struct {
	client *http.Client
	url    string
}

// claim returns how many signals it was given.
func (c claimant) claim(ctx context.Context, queue, worker, wait string) (int, error) {
	body := fmt.Sprintf(`{"queue":%q,"worker":%q,"wait":%q}`, queue, worker, wait)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, strings.NewReader(body))
	if err != nil {
		return 0, err
	}
	response, err := c.client.Do(req)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("the gateway answered %s: %s", response.Status, text)
	}
	var answer struct{ Claims []json.RawMessage }
	err = cmp.Or(err, json.Unmarshal(text, &answer))
	return len(answer.Claims), err
}

func (c claimant) timeClaims(ctx context.Context, n int) (took []time.Duration, err error) {
	for range n {
		time.Sleep(settle)
		began := time.Now()
		if claimed, err := c.claim(ctx, queue, "bench", "0s"); err != nil || claimed == 0 {
			return nil, errors.Join(errors.New("a signal could not be claimed"), err)
		}
		took = append(took, time.Since(began))
	}
	return took, nil
}

// idleQueues counts all that a pool sends while none of its many queues has work.
func (r *run) idleQueues(ctx context.Context) error {
	queues, span := make([]string, 500), r.idleSpan()
	for i := range queues {
		queues[i] = queue + "-" + strconv.Itoa(i)
	}
	name := fmt.Sprintf("Idle worker, %d queues", len(queues))
	r.say("%s: %v", name, span)
	return r.inScratch(ctx, func(s scratch) error {
		return r.withStore(ctx, s, func(st *store.Store, sent *traffic) error {
			pool, err := worker.New(st, worker.Config{Queues: queues}, worker.HandlerFunc(func(context.Context, *worker.Spin) error { return nil }))
			if err != nil {
				return err
			}
			return while(ctx, pool.Run, func() error {
				// Its first claim on each queue is not idling.
				for pace.Sleep(ctx, time.Second) && sent.commands.Load() < int64(len(queues)) {
					continue
				}
				pace.Sleep(ctx, time.Second)
				before := sent.commands.Load()
				pace.Sleep(ctx, span)
				r.report.addChecked(name, float64(sent.commands.Load()-before)/span.Seconds(), "commands/s", atMost(10))
				return ctx.Err()
			})
		})
	})
}
