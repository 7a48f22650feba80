package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

var listParams = wire.FilterParams(
	wire.Param{Name: "limit", Kind: wire.KindInteger, Doc: fmt.Sprintf("Up to 1,000. The default is %d.", defaults.PageSize)},
	wire.Param{Name: "after", Kind: wire.KindString, Doc: `The "next" of the page before.`},
)

func (s *server) list(c *call) error {
	var limit wire.Int
	filter, err := wire.ParseFilter(c.query, time.Now())
	if err := cmp.Or(err, c.query.Read("limit", &limit)); err != nil {
		return err
	}
	page, err := s.store.List(c.ctx, filter, c.query["after"], int(limit))
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, page)
}

func (s *server) stats(c *call) error {
	stats, err := s.store.Stats(c.ctx)
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, stats)
}

func (s *server) get(c *call) error {
	signal, err := s.store.Get(c.ctx, c.r.PathValue("id"))
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, signal)
}

type actionRequest struct {
	Reason wire.Prose `json:"reason,omitempty" doc:"Kept in the signal's actions. Up to 512 bytes."`
	Fence  *int       `json:"fence,omitempty" doc:"Nothing changes unless the signal's fence is still this."`
	Phase  string     `json:"phase,omitempty" doc:"Nothing changes unless the signal is still in this phase. With both, the request is safe to resend."`
}

// A retryRequest is an actionRequest with more fields.
type retryRequest struct {
	Reason    wire.Prose `json:"reason,omitempty" doc:"Kept in the signal's actions. Up to 512 bytes."`
	Fence     *int       `json:"fence,omitempty" doc:"Nothing changes unless the signal's fence is still this."`
	Phase     string     `json:"phase,omitempty" doc:"Nothing changes unless the signal is still in this phase. With both, the request is safe to resend."`
	FromStart bool       `json:"fromStart,omitempty" doc:"Forgets the checkpoint and the finished steps, so that all of them run again."`
	StepsDone []string   `json:"stepsDone,omitempty" doc:"Names steps in doubt that did happen, so that they do not run again."`
}

// onSignal serves an action on one signal. Naming an at-most-once signal is consent to run it again.
func (s *server) onSignal(action store.Action) func(*call) error {
	return func(c *call) error {
		var in retryRequest // the store refuses its fields to the other actions, which would otherwise ignore them
		if err := wire.UnmarshalMeant(c.body, "body", &in); err != nil {
			return err
		}
		seen, err := wire.ParseSighting(c.r.PathValue("id"), in.Fence, in.Phase)
		if err != nil {
			return err
		}
		report, err := s.store.Act(c.ctx, store.Decision{
			Action: action, Seen: []store.Sighting{seen}, Rerun: true, Actor: c.principal.Name, Reason: string(in.Reason),
			FromStart: in.FromStart, StepsDone: in.StepsDone,
		})
		switch {
		case errors.Is(err, store.ErrSignalLocked):
			return explained(err, "an open transaction has the signal locked, and nothing was changed: try again")
		case err != nil:
			return err
		case report.Refusal != nil:
			return fmt.Errorf("%s: %w", action, report.Refusal)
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

type queueState struct {
	Name    string `json:"name"`
	Paused  bool   `json:"paused"`
	Changed bool   `json:"changed" doc:"False if it was so already."`
}

func (s *server) onQueue(action store.Action) func(*call) error {
	return func(c *call) error {
		queue := c.r.PathValue("queue")
		report, err := s.store.Act(c.ctx, store.Decision{Action: action, Queues: []string{queue}, Actor: c.principal.Name})
		if err != nil {
			return err
		}
		return reply(c, http.StatusOK, queueState{queue, action == store.ActionPause, report.Changed > 0})
	}
}
