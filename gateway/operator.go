package gateway

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/signal-spindle/spindle/gateway/internal/member"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

func (s *server) get(c *call) error {
	signal, err := s.view(c).Get(c.ctx, c.id())
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, signal)
}

type actionRequest struct {
	Reason wire.Prose `json:"reason,omitempty" doc:"Kept in the signal's actions and in the audit trail. Up to 512 bytes."`
	Fence  *int       `json:"fence,omitempty" doc:"Nothing changes unless the signal's fence is still this."`
	Phase  string     `json:"phase,omitempty" doc:"Nothing changes unless the signal is still in this phase. With both, the request is safe to resend."`
}

// A retryRequest is an actionRequest with more fields.
type retryRequest struct {
	Reason    wire.Prose `json:"reason,omitempty" doc:"Kept in the signal's actions and in the audit trail. Up to 512 bytes."`
	Fence     *int       `json:"fence,omitempty" doc:"Nothing changes unless the signal's fence is still this."`
	Phase     string     `json:"phase,omitempty" doc:"Nothing changes unless the signal is still in this phase. With both, the request is safe to resend."`
	FromStart bool       `json:"fromStart,omitempty" doc:"Forgets the checkpoint and the finished steps, so that all of them run again."`
	StepsDone []string   `json:"stepsDone,omitempty" doc:"Names steps in doubt that did happen, so that they do not run again."`
}

type deletion struct {
	ID      string `json:"id"`
	Deleted bool   `json:"deleted" doc:"Always true."`
}

// onSignal serves an action on one signal. Naming an at-most-once signal is consent to run it again.
func (s *server) onSignal(action store.Action) func(*call) error {
	return func(c *call) error {
		var in retryRequest // the store refuses its fields to the other actions, which would otherwise ignore them
		if err := wire.UnmarshalMeant(c.body, "body", &in); err != nil {
			return err
		}
		seen, err := wire.ParseSighting(c.id(), in.Fence, in.Phase)
		if err != nil {
			return err
		}
		report, err := s.view(c).Act(c.ctx, store.Decision{
			Action: action, Seen: []store.Sighting{seen}, Rerun: true, Reason: string(in.Reason),
			FromStart: in.FromStart, StepsDone: in.StepsDone,
		})
		switch {
		case errors.Is(err, store.ErrSignalLocked):
			return explained(err, "an open transaction has the signal locked, and nothing was changed: try again")
		case err != nil:
			return err
		case report.Refusal != nil:
			return fmt.Errorf("%s: %w", action, report.Refusal)
		case action == store.ActionDelete:
			return reply(c, http.StatusOK, deletion{ID: c.id(), Deleted: true})
		}
		err = s.get(c)
		if err != nil && problemOf(err).Code == codeStorage {
			return explained(err, "the action took effect, but the signal could not be read afterwards: do not repeat it")
		}
		return err
	}
}

// explained is trouble with the database whose outcome is known. The cause goes only to the log.
func explained(cause error, detail string) error {
	return fmt.Errorf("%w: %w", codeStorage.problem("%s", detail), cause)
}

type reasonRequest struct {
	Reason wire.Prose `json:"reason,omitempty" doc:"Kept in the audit trail. Up to 512 bytes."`
}

// cutReason takes the reason out of a body that has more.
func cutReason(body []byte) (reason string, rest []byte, err error) {
	var in reasonRequest
	named, rest := member.Cut(body, "reason")
	err = wire.Unmarshal(named, "body", &in)
	return string(in.Reason), rest, err
}

// actWithReason carries out d, with the reason that the call's body may have.
func (s *server) actWithReason(c *call, d store.Decision) (store.Report, error) {
	var in reasonRequest
	if err := wire.UnmarshalMeant(c.body, "body", &in); err != nil {
		return store.Report{}, err
	}
	d.Reason = string(in.Reason)
	return s.view(c).Act(c.ctx, d)
}

type queueState struct {
	Name    string `json:"name"`
	Paused  bool   `json:"paused"`
	Changed bool   `json:"changed" doc:"False if it was so already."`
}

func (s *server) onQueue(action store.Action) func(*call) error {
	return func(c *call) error {
		queue := c.r.PathValue("queue")
		report, err := s.actWithReason(c, store.Decision{Action: action, Queues: []string{queue}})
		if err != nil {
			return err
		}
		return reply(c, http.StatusOK, queueState{queue, action == store.ActionPause, report.Changed > 0})
	}
}
