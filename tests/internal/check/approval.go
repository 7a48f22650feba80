package check

import (
	"slices"

	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/tests/internal/ledger"
)

// A Decision is one try by an operator to approve a Waiting signal, or to reject it. All tries for a signal must agree.
type Decision struct {
	Signal string
	// Action is approve or cancel.
	Action store.Action
	Sent   ledger.Instant
	// Confirmed says that the operator was told of its success. Otherwise it may or may not be stored.
	Confirmed bool
}

// approvalComesFirst believes a submitter who asked for approval, whatever the signal says.
func (c *checker) approvalComesFirst(signal *store.Signal) {
	asked := slices.ContainsFunc(c.receipts[signal.ID], func(r Receipt) bool { return r.NeedsApproval })
	spins := c.spins[signal.ID]
	if !asked && !signal.NeedsApproval || len(spins) == 0 {
		return
	}
	if !slices.ContainsFunc(c.decisions[signal.ID], func(d Decision) bool { return d.Action == store.ActionApprove && d.Sent < spins[0].Start }) {
		c.violate(Unapproved, "%+v, with the decisions %+v", spins[0], c.decisions[signal.ID])
	}
}

// decisionsStand checks that a signal records each confirmed decision once, and no approval that nobody gave.
func (c *checker) decisionsStand() {
	for id, signal := range c.signals {
		records := groupBy(signal.Actions, func(r store.ActionRecord) store.Action { return r.Action })
		tries := groupBy(c.decisions[id], func(d Decision) store.Action { return d.Action })
		approvals := len(records[store.ActionApprove])
		if approvals > min(1, len(tries[store.ActionApprove])) || signal.ApprovedAt.IsZero() != (approvals == 0) {
			c.violate(DecisionLost, "%s was approved at %v, and records %+v, after %+v", id, signal.ApprovedAt, signal.Actions, c.decisions[id])
		}
		for _, d := range c.decisions[id] {
			undone := d.Action == store.ActionCancel && signal.Phase != store.Cancelled
			if d.Confirmed && (undone || len(records[d.Action]) != 1) {
				c.violate(DecisionLost, "%s is %s, and records %+v, after %+v", id, signal.Phase, signal.Actions, d)
			}
		}
	}
}
