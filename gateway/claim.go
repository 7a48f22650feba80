package gateway

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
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
	// An answer's payloads take up to maxAnswerBytes. The first always fits, so no less than leastAnswerBytes is reserved.
	leastAnswerBytes, maxAnswerBytes = mebibyte, 4 * mebibyte
	// Until an answer is made, each of its bytes is in the database's reply, in a signal and in JSON.
	answerCopies = 3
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
	if err := s.view(c).Allow(req.Queue); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	defer context.AfterFunc(s.running, cancel)()

	claims, err := s.poll(ctx, c, req, wait)
	if len(claims) > 0 { // the claim may have found a signal that came after the token had lost its right
		err = cmp.Or(err, s.mayStillClaim(c, req.Queue))
	}
	// A shutdown can fail the check-in a moment before it has cancelled ctx.
	switch {
	case ctx.Err() != nil, s.running.Err() != nil: // the client has gone, or could not come back to acknowledge
		s.giveBack(claims)
		return reply(c, http.StatusOK, grants{[]grant{}})
	case err != nil:
		s.giveBack(claims)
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
func (s *server) poll(ctx context.Context, c *call, req store.ClaimRequest, wait time.Duration) ([]*store.Claim, error) {
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	host, _, _ := net.SplitHostPort(c.r.RemoteAddr)
	worker := store.WorkerInfo{ID: req.Worker, Host: host, Queues: []string{req.Queue}}
	if err := s.checkIn(ctx, worker); err != nil {
		return nil, err
	}
	defer s.keepListed(worker)()

	for woken := false; ; woken = true {
		claims, err := s.tryClaim(ctx, c, req, woken)
		if len(claims) > 0 || err != nil || waiting.Err() != nil || !s.store.WaitForWork(waiting, req.Queue, s.cfg.PollEvery) {
			return claims, err
		}
		if err := s.mayStillClaim(c, req.Queue); err != nil {
			return nil, err
		}
	}
}

func (s *server) mayStillClaim(c *call, queue string) error {
	if err := s.reauthorize(c); err != nil {
		return err
	}
	return s.view(c).Allow(queue)
}

// tryClaim claims once, within the gateway's limits. What it returns has its memory reserved.
func (s *server) tryClaim(ctx context.Context, c *call, req store.ClaimRequest, woken bool) ([]*store.Claim, error) {
	ctx, cancel := context.WithTimeout(ctx, claimTimeout)
	defer cancel()
	// A crowd of polls that arrives at idle queues asks one question, and stands in nobody's way.
	worthWaiting := sync.OnceValue(func() bool { return woken || s.store.MayHaveWork(ctx, req.Queue) })

	weight := int64(max(req.Max, minClaimWeight))
	if !s.claiming.TryAcquire(weight) {
		if !worthWaiting() {
			return nil, nil
		}
		if s.claiming.Acquire(ctx, weight) != nil {
			return nil, overloaded("claims")
		}
	}
	defer s.claiming.Release(weight)

	req.MaxBytes = c.reserveUpTo(min(req.Max*leastAnswerBytes, maxAnswerBytes))
	if req.MaxBytes == 0 {
		if !worthWaiting() {
			return nil, nil
		}
		if err := admit(ctx, c.class.memory, answerCopies*leastAnswerBytes, "large "+c.class.name); err != nil {
			return nil, err
		}
		req.MaxBytes, c.paid = leastAnswerBytes, c.paid+answerCopies*leastAnswerBytes
	}
	claims, err := s.store.Claim(ctx, req)
	if len(claims) == 0 {
		c.endReservation()
	}
	return claims, err
}

// reserveUpTo pays ahead for as much of an answer as the class has room for. It returns that, or 0.
func (c *call) reserveUpTo(bytes int) int {
	for ; bytes >= leastAnswerBytes; bytes /= 2 {
		if cost := int64(answerCopies * bytes); c.class.memory.TryAcquire(cost) {
			c.paid += cost
			return bytes
		}
	}
	return 0
}

// endReservation gives back what was paid ahead and has not been charged.
func (c *call) endReservation() {
	if unused := c.paid - max(c.bytes-freeBytes, 0); unused > 0 {
		c.class.memory.Release(unused)
		c.paid -= unused
	}
}

// deliver hands claims over, or gives them back if the client cannot have them.
// Once the answer is written they belong to the client, even if it then goes silent:
// it may be spinning, and only the distributor may decide that it is not.
func (s *server) deliver(c *call, claims []*store.Claim) error {
	// Checkpoints and steps are not known before the claim, and can outgrow its reservation.
	for i, claim := range claims {
		if err := c.charge(sizeOf(claim.Signal)); err != nil {
			s.giveBack(claims[i:])
			if i == 0 {
				return err
			}
			claims = slices.Delete(claims, i, len(claims))
			break
		}
	}
	s.conceal(c, seq.Map(claims, func(claim *store.Claim) *store.Signal { return &claim.Signal })...)
	body, err := encode(grants{seq.Map(claims, func(claim *store.Claim) grant {
		return grant{claim.Token, claim.Signal, store.Duration(s.cfg.Timing.Heartbeat), store.Duration(s.cfg.Timing.GiveUpAfter())}
	})})
	for _, claim := range claims { // a slow reader must not keep them in memory beside the body
		claim.Signal.Payload, claim.Signal.Checkpoint, claim.Signal.Steps = nil, nil, nil
	}
	c.endReservation()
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
