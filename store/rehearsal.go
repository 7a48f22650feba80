package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/oklog/ulid/v2"
)

// A Rehearsal keeps one signal in memory, and applies the store's rules for spins to it. It is
// what package workertest is built on, and most programs should use that. Its methods
// that take a [Claim] are those of a [Store]. It has no clock, so a Pending signal is always due.
type Rehearsal struct {
	mu        sync.Mutex
	d         document
	inputs    []Input
	followUps []Request
}

// NewRehearsal returns an [*InvalidError] if [Store.Submit] would refuse req.
func NewRehearsal(req Request) (*Rehearsal, error) {
	if err := req.Validate(); err != nil {
		return nil, err
	}
	now := time.Now()
	signal := req.withDefaults().signal(now)
	signal.ID, signal.Phase = ulid.Make().String(), submitting.to
	signal.Deduplication = Deduplication{OccurrenceCount: 1, FirstSeenAt: now, LastSeenAt: now, LastOccurredAt: req.OccurredAt}
	return &Rehearsal{d: document{Signal: signal}}, nil
}

// Signal returns the signal as it now stands.
func (r *Rehearsal) Signal() Signal {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.d.Signal
}

// Claim returns an acknowledged claim, or nil unless the signal is Pending.
func (r *Rehearsal) Claim(worker string) *Claim {
	r.mu.Lock()
	defer r.mu.Unlock()
	d, now := &r.d, time.Now()
	if d.Phase != claiming.from {
		return nil
	}
	d.Phase, d.Token, d.ClaimedBy, d.ClaimedAt, d.StartedAt, d.Acknowledged = claiming.to, rand.Text(), worker, now, now, true
	d.Fence++
	d.Attempt++
	return d.claim(now)
}

// under calls do if c still stands.
func (r *Rehearsal) under(c *Claim, do func(d *document) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.d.isUnder(c) {
		return ErrClaimLost
	}
	return do(&r.d)
}

// Acknowledge is [Store.Acknowledge].
func (r *Rehearsal) Acknowledge(_ context.Context, c *Claim, timeout time.Duration) (Signal, error) {
	err := r.under(c, func(*document) error { return checkAckTimeout("timeout", timeout) })
	return r.Signal(), err
}

func (r *Rehearsal) edit(c *Claim, change edit) error {
	return r.under(c, func(d *document) error {
		n := d.notes()
		_, err := change(n)
		if err == nil {
			d.Checkpoint, d.Steps, d.StepsBegun = n.checkpoint, n.steps, append([]string(nil), n.begun...)
		}
		return err
	})
}

// SaveCheckpoint is [Store.SaveCheckpoint].
func (r *Rehearsal) SaveCheckpoint(_ context.Context, c *Claim, checkpoint json.RawMessage) error {
	return r.edit(c, savingCheckpoint(checkpoint))
}

// BeginStep is [Store.BeginStep].
func (r *Rehearsal) BeginStep(_ context.Context, c *Claim, name string) error {
	return r.edit(c, beginningStep(name))
}

// FinishStep is [Store.FinishStep].
func (r *Rehearsal) FinishStep(_ context.Context, c *Claim, step Step) (Step, error) {
	step.Fence, step.FinishedAt = c.fence, time.Now()
	err := r.edit(c, finishingStep(&step))
	return step, err
}

// AbandonStep is [Store.AbandonStep].
func (r *Rehearsal) AbandonStep(_ context.Context, c *Claim, name string) error {
	return r.edit(c, abandoningStep(name))
}

// SetInputs gives the signal these dependencies, which have ended.
func (r *Rehearsal) SetInputs(inputs ...Input) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inputs, r.d.Dependencies = slices.Clone(inputs), Dependencies{Total: len(inputs)}
	for i := range r.inputs {
		input := &r.inputs[i]
		input.Phase = cmp.Or(input.Phase, Completed)
		if input.Phase != Completed {
			r.d.Dependencies.Failed++
		}
	}
}

// Inputs is [Store.Inputs]. It yields what [Rehearsal.SetInputs] was given, as Completed unless that has a phase.
func (r *Rehearsal) Inputs(context.Context, string) iter.Seq2[Input, error] {
	r.mu.Lock()
	defer r.mu.Unlock()
	inputs := r.inputs
	return func(yield func(Input, error) bool) {
		for _, input := range inputs {
			if !yield(input, nil) {
				return
			}
		}
	}
}

// FollowUp is [Store.FollowUp].
func (r *Rehearsal) FollowUp(_ context.Context, c *Claim, reqs ...Request) error {
	return c.followUps.add(reqs, func(req Request) (Request, error) { return req, req.Validate() })
}

// FollowUps returns those that went with the signal's completion.
func (r *Rehearsal) FollowUps() []Request {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.followUps
}

// Complete is [Store.Complete].
func (r *Rehearsal) Complete(_ context.Context, c *Claim) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch d := &r.d; {
	case d.completedBy(c):
	case !d.isUnder(c):
		return ErrClaimLost
	case len(d.StepsBegun) > 0:
		return stepsInDoubt(d.StepsBegun...)
	default:
		d.Phase, d.FinishedAt, r.followUps = completing.to, time.Now(), c.followUps.list()
		c.remarks.copyTo(&d.Signal)
	}
	return nil
}

// CompleteWith is [Store.CompleteWith]. There is no transaction, so an error undoes nothing of work.
func (r *Rehearsal) CompleteWith(ctx context.Context, c *Claim, work func(context.Context) error) error {
	if err := work(ctx); err != nil {
		return err
	}
	return r.Complete(ctx, c)
}

// Fail is [Store.Fail].
func (r *Rehearsal) Fail(_ context.Context, c *Claim, failure Failure) (Phase, error) {
	return r.end(c, failing(failure))
}

// Release is [Store.Release].
func (r *Rehearsal) Release(_ context.Context, c *Claim, reason string) (Phase, error) {
	return r.end(c, releasing(reason, false))
}

// ReleaseUnstarted is [Store.ReleaseUnstarted].
func (r *Rehearsal) ReleaseUnstarted(_ context.Context, c *Claim, reason string) (Phase, error) {
	return r.end(c, releasing(reason, true))
}

// Snooze is [Store.Snooze].
func (r *Rehearsal) Snooze(_ context.Context, c *Claim, delay time.Duration) (Phase, error) {
	return r.end(c, snoozing(delay))
}

// Reclaim takes c back, as a distributor does once its worker has died.
func (r *Rehearsal) Reclaim(c *Claim) (Phase, error) {
	return r.end(c, ending{outcome: OutcomeReclaimed, Failure: Failure{Error: "its worker crashed", Unknown: true}})
}

func (r *Rehearsal) end(c *Claim, e ending) (phase Phase, err error) {
	err = r.under(c, func(d *document) error {
		f, now := e.fateOf(&d.Signal), time.Now()
		if attempt, ok := e.record(&d.Signal, f, now); ok {
			d.History = append(slices.Clip(d.History[max(0, len(d.History)+1-historyLength):]), attempt)
		}
		d.Attempt, d.Phase, d.RequiresManualReview, phase = e.attemptsAfter(&d.Signal, f), f.phase, f.review, f.phase
		if e.outcome != OutcomeReclaimed {
			c.remarks.copyTo(&d.Signal)
		}
		if phase != Pending {
			d.FinishedAt = now
			return nil
		}
		d.Acknowledged, d.RunAt = false, now.Add(e.RetryAfter)
		if e.outcome == OutcomeSnoozed {
			d.Snoozes++
		}
		return nil
	})
	return phase, err
}

// Retry is an operator's retry, with the FromStart and StepsDone of a [Decision].
func (r *Rehearsal) Retry(fromStart bool, stepsDone ...string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	d, decision := &r.d, Decision{Action: ActionRetry, FromStart: fromStart, StepsDone: stepsDone}
	t, err := retrying.check(ActionRetry, &d.Signal, time.Now())
	if err := cmp.Or(decision.validateSteps(), err, decision.refuseUnlessInDoubt(&d.Signal)); err != nil {
		return err
	}
	if fromStart {
		d.Steps, d.Checkpoint, d.Progress = nil, nil, Progress{}
	}
	d.Steps = slices.Concat(d.Steps, decision.settledSteps(&d.Signal, time.Now()))
	d.Phase, d.Attempt, d.Acknowledged, d.RequiresManualReview, d.StepsBegun, d.FinishedAt = t.to, 0, false, false, nil, time.Time{}
	return nil
}
