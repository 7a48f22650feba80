package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/signal-spindle/spindle/gateway/internal/member"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// An output and a checkpoint are their routes' bulk, so they come in the call, and their fields here stay nil.

// A completeRequest is the longer form of a completion. Its shorter one is a tokenRequest.
type completeRequest struct {
	Token     string           `json:"token" doc:"The token that came with the claim."`
	Output    json.RawMessage  `json:"output" doc:"Any JSON, up to 256 KiB. One that cannot be stored is dropped, and the signal still completes."`
	FollowUps wire.Submissions `json:"followUps,omitempty" doc:"Submissions that are stored with the completion, all or none. If one is invalid, the signal is not completed."`
}

type checkpointRequest struct {
	Token      string          `json:"token" doc:"The token that came with the claim."`
	Checkpoint json.RawMessage `json:"checkpoint" doc:"Any JSON, up to 256 KiB. It replaces the last, and comes with every later claim."`
}

func (r completeRequest) token() string   { return r.Token }
func (r checkpointRequest) token() string { return r.Token }

type saved struct{}

func (s *server) complete(c *call) error {
	return underClaim(s, func(ctx context.Context, claim *store.Claim, in completeRequest) (ending, error) {
		if claim.Signal.Phase == store.Completed { // a repeat changes nothing
			return completionOf(claim.Signal), s.store.Complete(ctx, claim)
		}
		dropped := setOutput(claim, c.bulk)
		if in.FollowUps == nil {
			return ending{Phase: store.Completed, OutputDropped: dropped}, s.store.Complete(ctx, claim)
		}
		return s.completeWithFollowUps(ctx, c, claim, in.FollowUps)
	})(c)
}

func (s *server) completeWithFollowUps(ctx context.Context, c *call, claim *store.Claim, array wire.Submissions) (ending, error) {
	const field = "followUps"
	items, err := c.readSubmissionArray(array, field)
	if err != nil {
		return ending{}, err
	}
	if err := s.holdToScope(c, items); err != nil {
		return ending{}, err
	}
	applyTrace(c.r.Header, items)
	if err := s.store.FollowUp(ctx, claim, seq.Map(items, func(it item) store.Request { return it.Request })...); err != nil {
		return ending{}, invalidElement(field, err)
	}
	if err := s.store.Complete(ctx, claim); err != nil {
		return ending{}, err
	}
	// Only the stored signal can say what became of them: a repeat of this request may have got there first.
	completed, _, err := s.store.FindClaimUpTo(ctx, claim.Signal.ID, claim.Token, 0)
	if err != nil {
		return ending{}, err
	}
	if completed.Signal.Phase != store.Completed {
		return ending{}, errors.New("a new primary does not show the completion yet")
	}
	return completionOf(completed.Signal), nil
}

func completionOf(signal store.Signal) ending {
	return ending{Phase: store.Completed, OutputDropped: signal.OutputDropped, FollowUpsDropped: signal.FollowUpsDropped}
}

func setOutput(claim *store.Claim, bulk *member.Splitter) (dropped string) {
	switch output, kept := bulk.Value(); {
	case !kept:
		dropped = "the output " + overLimit(bulk)
		claim.DropOutput(dropped)
	case len(output) > 0:
		dropped = claim.SetOutput(output)
	}
	return dropped
}

func (s *server) checkpoint(c *call) error {
	return underClaim(s, func(_ context.Context, claim *store.Claim, _ checkpointRequest) (saved, error) {
		checkpoint, kept := c.bulk.Value()
		switch {
		case !kept:
			return saved{}, invalid("checkpoint", "%s", overLimit(c.bulk))
		case len(checkpoint) == 0:
			return saved{}, invalid("checkpoint", "is required")
		}
		return saved{}, s.store.SaveCheckpoint(c.ctx, claim, checkpoint) // a client that has hung up may have sent a later one
	})(c)
}

func overLimit(bulk *member.Splitter) string {
	return fmt.Sprintf("is %d bytes long; the limit is %d KiB", bulk.Size(), bulk.Limit>>10)
}
