package gateway

import (
	"context"
	"net/http"
	"time"

	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

type tokenRequest struct {
	Token string `json:"token" doc:"The token that came with the claim."`
}

type ackRequest struct {
	Token   string          `json:"token" doc:"The token that came with the claim."`
	Timeout *store.Duration `json:"timeout,omitempty" doc:"Protects the claim for this long even without heartbeats, up to 24h. It never moves earlier."`
}

// A heartbeatRequest is the longer form of a heartbeat. Its shorter one is a tokenRequest.
type heartbeatRequest struct {
	Token    string          `json:"token" doc:"The token that came with the claim."`
	Progress *progressReport `json:"progress"`
}

type progressReport struct {
	Done  int64      `json:"done,omitempty" doc:"How much is behind the spin, in any unit. The default is 0."`
	Total int64      `json:"total,omitempty" doc:"How much there is in all, if that is known."`
	Note  wire.Prose `json:"note,omitempty" doc:"Cut to 512 bytes."`
}

type snoozeRequest struct {
	Token string          `json:"token" doc:"The token that came with the claim."`
	Delay *store.Duration `json:"delay" nullable:"false" doc:"How long to put the signal off, such as \"90s\"."`
}

type failRequest struct {
	Token      string         `json:"token" doc:"The token that came with the claim."`
	Error      wire.Prose     `json:"error,omitempty" doc:"Kept in the signal's history, cut to 4 KiB."`
	Permanent  bool           `json:"permanent,omitempty" doc:"Forbids a retry."`
	RetryAfter store.Duration `json:"retryAfter,omitempty" doc:"If above zero, replaces the backoff."`
	Unknown    bool           `json:"unknown,omitempty" doc:"The spin was cut short and may have had its effect. An at-most-once signal goes to review."`
}

type releaseRequest struct {
	Token      string     `json:"token" doc:"The token that came with the claim."`
	Reason     wire.Prose `json:"reason,omitempty" doc:"Kept in the signal's history."`
	NotStarted bool       `json:"notStarted,omitempty" doc:"The work never began, though the claim was acknowledged. An at-most-once signal too goes back to Pending."`
}

func (r ackRequest) token() string       { return r.Token }
func (r heartbeatRequest) token() string { return r.Token }
func (r snoozeRequest) token() string    { return r.Token }
func (r failRequest) token() string      { return r.Token }
func (r releaseRequest) token() string   { return r.Token }

type renewal struct {
	CancelRequested bool `json:"cancelRequested" doc:"An operator asks the spin to stop."`
}

type ending struct {
	Phase            store.Phase `json:"phase" doc:"The phase that the signal entered."`
	OutputDropped    string      `json:"outputDropped,omitempty" doc:"Why the output of a completion could not be stored. The signal is Completed all the same."`
	FollowUpsDropped string      `json:"followUpsDropped,omitempty" doc:"Why none of a completion's follow-ups was stored. The signal is Completed all the same."`
}

// underClaim makes a route that finds the claim which a request names, and passes it to do. Its signal may lack its payload.
func underClaim[In interface{ token() string }, Out any](s *server, do func(context.Context, *store.Claim, In) (Out, error)) func(*call) error {
	return func(c *call) error {
		in, err := readUnderClaim[In](c)
		if err != nil {
			return err
		}
		claim, _, err := s.view(c).FindClaim(c.ctx, c.id(), in.token(), 0)
		if err != nil {
			return err
		}
		// A client that hangs up must not cut an ending off from waking its target.
		out, err := do(context.WithoutCancel(c.ctx), claim, in)
		if err != nil {
			return err
		}
		return reply(c, http.StatusOK, out)
	}
}

func readUnderClaim[In interface{ token() string }](c *call) (in In, err error) {
	err = wire.Unmarshal(c.body, "body", &in)
	if err == nil && in.token() == "" {
		err = invalid("token", "is required: it came with the claim")
	}
	return in, err
}

// acknowledge answers with the whole signal, so for a large one it first waits for room.
func (s *server) acknowledge(c *call) error {
	in, err := readUnderClaim[ackRequest](c)
	if err != nil {
		return err
	}
	claim, whole, err := s.view(c).FindClaim(c.ctx, c.id(), in.Token, freeBytes)
	if err == nil && !whole {
		err = c.makeRoom(signalRoom)
		if err == nil {
			claim, err = s.store.FindClaim(c.ctx, claim.Signal.ID, in.Token)
		}
	}
	if err != nil {
		return err
	}
	timeout := s.cfg.Timing.AckTimeout
	if in.Timeout != nil {
		timeout = time.Duration(*in.Timeout)
	}
	signal, err := s.store.Acknowledge(context.WithoutCancel(c.ctx), claim, timeout)
	if err != nil {
		return err
	}
	s.conceal(c, &signal)
	return reply(c, http.StatusOK, signal)
}

// conceal is for the signals of claims, which are worth more to their worker than the ids that trouble would hide.
func (s *server) conceal(c *call, signals ...*store.Signal) {
	if err := s.view(c).Conceal(c.ctx, signals...); err != nil && c.ctx.Err() == nil {
		s.storage.Report(err)
	}
}

func (s *server) heartbeat(ctx context.Context, claim *store.Claim, in heartbeatRequest) (renewal, error) {
	// A worker that spun without acknowledging would escape both its attempt
	// count and at-most-once, so it is stopped at its first heartbeat.
	if claim.Signal.Phase == store.Processing && !claim.Signal.Acknowledged {
		return renewal{}, store.ErrNotAcknowledged
	}
	if p := in.Progress; p != nil {
		if err := claim.SetProgress(store.Progress{Done: p.Done, Total: p.Total, Note: string(p.Note)}); err != nil {
			return renewal{}, err
		}
	}
	standings, err := s.store.Heartbeat(ctx, claim)
	if err != nil {
		return renewal{}, err
	}
	if standings[0] == store.ClaimLost || standings[0] == store.ClaimCompleted {
		return renewal{}, store.ErrClaimLost
	}
	return renewal{CancelRequested: standings[0] == store.ClaimCancelRequested}, s.store.SaveProgress(ctx, claim)
}

func (s *server) snooze(ctx context.Context, claim *store.Claim, in snoozeRequest) (ending, error) {
	return putOff(ctx, claim, in, s.store.Snooze)
}

func (s *server) throttle(ctx context.Context, claim *store.Claim, in snoozeRequest) (ending, error) {
	return putOff(ctx, claim, in, s.store.Throttle)
}

func putOff(ctx context.Context, claim *store.Claim, in snoozeRequest, end func(context.Context, *store.Claim, time.Duration) (store.Phase, error)) (ending, error) {
	if in.Delay == nil {
		return ending{}, invalid("delay", `is required, such as "90s"`)
	}
	phase, err := end(ctx, claim, time.Duration(*in.Delay))
	return ending{Phase: phase}, err
}

func (s *server) fail(ctx context.Context, claim *store.Claim, in failRequest) (ending, error) {
	phase, err := s.store.Fail(ctx, claim, store.Failure{
		Error: string(in.Error), Permanent: in.Permanent, RetryAfter: time.Duration(in.RetryAfter), Unknown: in.Unknown,
	})
	return ending{Phase: phase}, err
}

func (s *server) release(ctx context.Context, claim *store.Claim, in releaseRequest) (ending, error) {
	release := s.store.Release
	if in.NotStarted {
		release = s.store.ReleaseUnstarted
	}
	phase, err := release(ctx, claim, string(in.Reason))
	return ending{Phase: phase}, err
}
