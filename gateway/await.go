package gateway

import (
	"context"
	"net/http"
	"time"

	"github.com/signal-spindle/spindle/gateway/internal/view"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// standingTimeout bounds the read that follows a wait, with its turn behind others. It is within shutdownGrace.
const standingTimeout = 10 * time.Second

var waitParam = wire.Param{
	Name: "wait", Kind: wire.KindString,
	Doc: `Puts the answer off until the signal is in a terminal phase or Blocked, for this long at most, such as "30s". Up to 10m.`,
}

func checkWait(wait time.Duration) error {
	if wait < 0 || wait > maxWait {
		return invalid("wait", "must be from 0s to 10m, not %v", wait)
	}
	return nil
}

// getOrAwait answers with a signal: at once, when it has ended, or as it stands when the wait has.
func (s *server) getOrAwait(c *call) error {
	if c.query[waitParam.Name] == "" {
		return withRoom(signalRoom, s.get)(c)
	}
	var wait time.Duration
	if err := c.query.Read(waitParam.Name, (*wire.Duration)(&wait)); err != nil {
		return err
	}
	if err := checkWait(wait); err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(c.ctx, wait)
	defer cancel()
	defer context.AfterFunc(s.running, cancel)()

	err := s.answerFrom(waiting, c, s.endings, awaitEnding)
	if err == nil || waiting.Err() == nil {
		return err
	}
	reading, cancel := context.WithTimeout(c.ctx, standingTimeout)
	defer cancel()
	return s.answerFrom(reading, c, s.standings, s.getInTurn)
}

func awaitEnding(ctx context.Context, v view.View, id string) (store.Signal, error) {
	return v.Await(ctx, id)
}

// getInTurn keeps waits that end together, as at shutdown, from taking all of the store's connections.
func (s *server) getInTurn(ctx context.Context, v view.View, id string) (store.Signal, error) {
	if err := s.reading.Acquire(ctx, 1); err != nil {
		return store.Signal{}, err
	}
	defer s.reading.Release(1)
	return v.Get(ctx, id)
}

type readSignal func(ctx context.Context, v view.View, id string) (store.Signal, error)

// answerFrom replies with what read gives, unless ctx ends first.
func (s *server) answerFrom(ctx context.Context, c *call, under *readings, read readSignal) error {
	// A reading that was already under way may be from before a retry that the client has made. The next one cannot be.
	for fresh := false; ; fresh = true {
		if answered, err := s.answerIfFresh(ctx, c, under, read, fresh); answered || err != nil {
			return err
		}
	}
}

// answerIfFresh waits for a reading. It replies if it has started that, or if any is known to be
// fresh, unless the token's queues have changed meanwhile.
func (s *server) answerIfFresh(ctx context.Context, c *call, under *readings, read readSignal, fresh bool) (answered bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	asked, v := c.question(), s.view(c)
	r, started := under.join(asked, func(ctx context.Context, r *reading) { r.body, r.paid, r.err = s.prepareAnswer(ctx, v, asked.id, read) })
	defer func() {
		if under.leave(asked, r) {
			s.waits.memory.Release(r.paid)
		}
	}()
	select {
	case <-ctx.Done():
		return false, ctx.Err()
	case <-r.done:
	}
	if r.err != nil || !started && !fresh {
		return false, r.err
	}
	if err := s.reauthorize(c); err != nil || c.question() != asked {
		return false, err
	}
	_ = send(c.w, http.StatusOK, "application/json", r.body)
	return true, nil
}

// prepareAnswer takes memory for a signal, and encodes it. If it must wait for that memory,
// it lets the signal go meanwhile. The caller releases what was paid, after an error too.
func (s *server) prepareAnswer(ctx context.Context, v view.View, id string, read readSignal) (body []byte, paid int64, err error) {
	signal, err := read(ctx, v, id)
	if err != nil {
		return nil, 0, err
	}
	if due := int64(sizeOf(signal) - freeBytes); due > 0 {
		if !s.waits.memory.TryAcquire(due) {
			if err := s.waits.memory.Acquire(ctx, due); err != nil {
				return nil, 0, err
			}
			signal, err = s.getInTurn(ctx, v, id)
		}
		paid = due
	}
	if err == nil {
		body, err = encode(signal)
	}
	return body, paid, err
}
