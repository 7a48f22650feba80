package check

import (
	"slices"

	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/tests/internal/ledger"
)

// A Flow is a batch that is stored whole, as its submitter meant it. It may or may not have been answered.
// Its signals have no fingerprint, and bear its name in the label [ledger.FlowLabel].
// No part with AfterFailure may come after one that an operator retries once it has failed.
type Flow struct {
	Name  string
	Parts []Part
}

// A Part is one request of a flow. Its signal bears its ref in the label [ledger.PartLabel].
type Part struct {
	Ref string
	// After has refs of the flow, and ids.
	After        []string
	AfterFailure bool
}

// A dependent is a signal, and those that its submitter put it after.
type dependent struct {
	*store.Signal
	after        []*store.Signal
	afterFailure bool
}

// flowsAreWhole also finds the dependents, from what was asked for and not from what is stored.
func (c *checker) flowsAreWhole() {
	stored := groupBy(c.Signals, func(s store.Signal) string { return s.Labels[ledger.FlowLabel] })
	for _, flow := range slices.Concat(c.Flows, c.followUps(stored)) {
		parts := groupBy(stored[flow.Name], func(s store.Signal) string { return s.Labels[ledger.PartLabel] })
		if len(parts) == 0 {
			continue
		}
		if slices.ContainsFunc(flow.Parts, func(p Part) bool { return len(parts[p.Ref]) != 1 }) {
			c.violate(NotWhole, "%s has %d signals for %+v", flow.Name, len(stored[flow.Name]), flow.Parts)
			continue
		}
		for _, part := range flow.Parts {
			d := dependent{Signal: c.signals[parts[part.Ref][0].ID], afterFailure: part.AfterFailure}
			for _, name := range part.After {
				if earlier := parts[name]; earlier != nil {
					name = earlier[0].ID
				}
				if c.signals[name] != nil { // or else it is reported as lost
					d.after = append(d.after, c.signals[name])
				}
			}
			c.dependents[d.ID] = d
		}
	}
}

// followUps checks that those which a spin added are stored if, and only if, that spin completed its signal.
func (c *checker) followUps(stored map[string][]store.Signal) (flows []Flow) {
	owed := map[string]string{}
	for _, event := range c.Events {
		parent := c.signals[event.At.Signal]
		if event.What != ledger.FollowedUp || parent == nil || parent.Phase != store.Completed || parent.Fence != event.At.Fence {
			continue
		}
		flow := Flow{Name: event.At.Text()}
		for _, f := range ledger.FollowUpsOf(event.At) {
			flow.Parts = append(flow.Parts, Part{Ref: f.Ref, After: f.After})
		}
		if owed[flow.Name], flows = parent.ID, append(flows, flow); len(stored[flow.Name]) == 0 {
			c.violate(FollowUpAmiss, "%s completed without those of %+v: %q", parent.ID, event.At, parent.FollowUpsDropped)
		}
	}
	for id, signal := range c.signals {
		name := signal.Labels[ledger.FlowLabel]
		submitted := name == "" || slices.ContainsFunc(c.Flows, func(f Flow) bool { return f.Name == name })
		if !submitted && owed[name] == "" || signal.FollowUpOf != owed[name] {
			c.violate(FollowUpAmiss, "%s follows %q up, and was added by %s", id, signal.FollowUpOf, name)
		}
	}
	return flows
}

func hasEnded(s *store.Signal) bool  { return s.Phase.Terminal() && !s.RequiresManualReview }
func hasFailed(s *store.Signal) bool { return hasEnded(s) && s.Phase != store.Completed }

// dependenciesComeFirst allows a dependency no later spin but one that was reclaimed, which a frozen worker may yet run.
func (c *checker) dependenciesComeFirst(d dependent) {
	if len(c.spins[d.ID]) == 0 {
		return
	}
	first := c.spins[d.ID][0]
	for _, dependency := range d.after {
		spunLater := slices.ContainsFunc(c.spins[dependency.ID], func(spin ledger.Spin) bool {
			attempt, _ := ending(dependency, spin.Fence)
			return attempt.Outcome != store.OutcomeReclaimed && max(spin.Start, spin.End) > first.Start
		})
		if spunLater || !hasEnded(dependency) || hasFailed(dependency) && !d.afterFailure {
			c.violate(TooSoon, "%+v comes after %s, which is %s: %+v", first, dependency.ID, dependency.Phase, c.spins[dependency.ID])
		}
	}
}

// causes returns the failures, at any depth, that could have cancelled d.
func (c *checker) causes(d dependent) (ids []string) {
	for _, dependency := range d.after {
		switch {
		case dependency.CancelReason == store.CancelDependency:
			ids = append(ids, c.causes(c.dependents[dependency.ID])...)
		case hasFailed(dependency):
			ids = append(ids, dependency.ID)
		}
	}
	return ids
}

// newsHasArrived checks that d stands as its dependencies now do, whatever they went through.
func (c *checker) newsHasArrived(d dependent) {
	want := store.Dependencies{Total: len(d.after)}
	for _, dependency := range d.after {
		if hasFailed(dependency) {
			want.Failed++
		} else if !hasEnded(dependency) {
			want.Unfinished++
		}
	}
	doomed, cancelled := want.Failed > 0 && !d.afterFailure, d.CancelReason == store.CancelDependency
	rejected := d.Phase == store.Cancelled && slices.ContainsFunc(c.decisions[d.ID], func(d Decision) bool { return d.Action == store.ActionCancel })
	switch {
	case d.Dependencies != want:
		c.violate(NewsLost, "%s counts %+v, and has %+v", d.ID, d.Dependencies, want)
	case cancelled && !doomed:
		c.violate(NewsLost, "%s is cancelled for %s, and nothing keeps it from running", d.ID, d.CancelCause)
	case cancelled && !slices.Contains(c.causes(d), d.CancelCause):
		c.violate(NewsLost, "%s is cancelled for %q, which is none of %v", d.ID, d.CancelCause, c.causes(d))
	case doomed && !cancelled && !rejected && len(c.spins[d.ID]) == 0: // one that spun is reported as too soon
		c.violate(NewsLost, "%s is %s, after the failure of %v", d.ID, d.Phase, c.causes(d))
	}
}

// inputsAreOutputs checks each reading of the inputs, and their order.
func (c *checker) inputsAreOutputs(d dependent) {
	var want []ledger.Input
	for _, dependency := range d.after {
		want = append(want, ledger.Input{Signal: dependency.ID, Output: markIn(dependency.Output)})
	}
	for _, read := range c.happened(d.Signal, ledger.InputsRead) {
		if !slices.Equal(read.Inputs, want) {
			c.violate(WrongInputs, "%+v, and not %+v", read, want)
		}
	}
}
