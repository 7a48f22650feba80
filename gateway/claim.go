package gateway

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

const (
	// maxClaims bounds an answer, in which each claim may bring a payload, a checkpoint and steps.
	maxClaims = 100
	maxWait   = 10 * time.Minute
	// claimTimeout bounds one try to claim, with its wait behind others on the queue.
	claimTimeout = 15 * time.Second
)

type claimRequest struct {
	Queue  string         `json:"queue,omitempty" doc:"The default is \"default\"."`
	Worker string         `json:"worker" doc:"Names the claimant, in up to 512 bytes."`
	Max    *int           `json:"max,omitempty" doc:"How many spins the worker can begin now. The default is 1, and an answer has 100 at most."`
	Wait   store.Duration `json:"wait,omitempty" doc:"How long to wait for work, up to 10m. The default is 0s."`
}

type grants struct {
	Claims []grant `json:"claims" nullable:"false"`
}

type grant struct {
	Token          string         `json:"token" doc:"Proves the claim. Keep it out of logs."`
	Signal         store.Signal   `json:"signal"`
	HeartbeatEvery store.Duration `json:"heartbeatEvery"`
	GiveUpAfter    store.Duration `json:"giveUpAfter" doc:"The spin must stop this long after the last confirmed ack or heartbeat was sent."`
}

func (s *server) claim(c *call) error {
	req, wait, err := s.readClaimRequest(c.body)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	defer context.AfterFunc(s.running, cancel)()

	host, _, _ := net.SplitHostPort(c.r.RemoteAddr)
	claims, err := s.poll(ctx, req, host, wait)
	switch {
	case ctx.Err() != nil: // the client has gone, or could not come back to acknowledge
		s.giveBack(claims)
		return reply(c, http.StatusOK, grants{[]grant{}})
	case err != nil:
		return err
	}
	return s.deliver(c, claims)
}

func (s *server) readClaimRequest(body []byte) (req store.ClaimRequest, wait time.Duration, err error) {
	var asked claimRequest
	if err := wire.Unmarshal(body, "body", &asked); err != nil {
		return req, 0, err
	}
	n, wait := *cmp.Or(asked.Max, new(1)), time.Duration(asked.Wait)
	if n < 1 {
		return req, 0, invalid("max", "must be 1 or more, not %d", n)
	}
	req = store.ClaimRequest{Queue: cmp.Or(asked.Queue, defaults.Queue), Worker: asked.Worker, Max: min(n, maxClaims), Timing: s.cfg.Timing}
	return req, wait, cmp.Or(checkWait(wait), req.Validate())
}

// poll looks for work at least once, and until it has some or wait is over.
func (s *server) poll(ctx context.Context, req store.ClaimRequest, host string, wait time.Duration) ([]*store.Claim, error) {
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	for {
		claims, err := s.tryClaim(ctx, req, host)
		if len(claims) > 0 || err != nil || waiting.Err() != nil {
			return claims, err
		}
		s.store.Wait(waiting, req.Queue, s.cfg.PollEvery)
		if waiting.Err() != nil {
			return nil, nil
		}
	}
}

func (s *server) tryClaim(ctx context.Context, req store.ClaimRequest, host string) ([]*store.Claim, error) {
	ctx, cancel := context.WithTimeout(ctx, claimTimeout)
	defer cancel()
	weight := int64(max(req.Max, minClaimWeight))
	if s.claiming.Acquire(ctx, weight) != nil {
		return nil, overloaded("claims")
	}
	defer s.claiming.Release(weight)

	if queues, due := s.roster.note(req.Worker, req.Queue, s.cfg.Timing.Heartbeat); due {
		if _, _, err := s.store.CheckIn(ctx, store.WorkerInfo{ID: req.Worker, Host: host, Queues: queues}); err != nil {
			return nil, err
		}
	}
	return s.store.Claim(ctx, req)
}

// deliver hands claims over, or gives them back if the client cannot have them.
// Once the answer is written they belong to the client, even if it then goes silent:
// it may be spinning, and only the distributor may decide that it is not.
func (s *server) deliver(c *call, claims []*store.Claim) error {
	size := 0
	answer := grants{seq.Map(claims, func(claim *store.Claim) grant {
		size += sizeOf(claim.Signal)
		return grant{claim.Token, claim.Signal, store.Duration(s.cfg.Timing.Heartbeat), store.Duration(s.cfg.Timing.GiveUpAfter())}
	})}
	var body []byte
	err := c.charge(size)
	if err == nil {
		body, err = encode(answer)
	}
	if err != nil || send(c.w, http.StatusOK, "application/json", body) != nil {
		s.giveBack(claims)
	}
	return err
}

// giveBack releases claims that no worker knows of, so that they need not sit out the window.
func (s *server) giveBack(claims []*store.Claim) {
	var releases sync.WaitGroup
	for _, claim := range claims {
		releases.Go(func() {
			_, err := s.store.Release(context.Background(), claim, "the claim could not be delivered to its worker")
			if err != nil && !errors.Is(err, store.ErrClaimLost) {
				s.storage.Report(err) // the distributor will reclaim it
			}
		})
	}
	releases.Wait()
}
