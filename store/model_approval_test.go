package store_test

import (
	"fmt"
	"slices"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/signal-spindle/spindle/store"
)

func (s *modelSignal) unapproved() bool     { return s.req.NeedsApproval && !s.approved }
func (s *modelSignal) awaitsApproval() bool { return s.phase == store.Waiting && s.unapproved() }

// queueUp makes s Pending, unless something still holds it back.
func (s *modelSignal) queueUp() {
	s.phase = store.Pending
	if s.unapproved() || s.awaitsDependencies || s.succeeds {
		s.phase = store.Waiting
	}
}

func (s *modelSignal) waitingFor() (all []store.Prerequisite) {
	if s.awaitsApproval() {
		all = append(all, store.ForApproval)
	}
	if s.phase == store.Waiting && s.awaitsDependencies {
		all = append(all, store.ForDependencies)
	}
	if s.phase == store.Waiting && s.succeeds {
		all = append(all, store.ForPredecessor)
	}
	return all
}

func (x *trial) approve(t *rapid.T) {
	s := recent(t, x.signals)
	x.approved(t, s, second(x.r.Approve(x.ctx, s.id)))
}

func (x *trial) approved(t *rapid.T, s *modelSignal, err error) {
	if !s.awaitsApproval() {
		require.ErrorIs(t, err, store.ErrWrongPhase)
		return
	}
	require.NoError(t, err)
	s.approved, s.actions = true, s.actions+1
	s.queueUp()
}

// submitApproved lets signals that need approval get as far as others do.
func (x *trial) submitApproved(t *rapid.T) {
	x.submit(t)
	if len(x.signals) == 0 { // what is left of a deleted one has absorbed it
		t.Skip()
	}
	if s := x.signals[len(x.signals)-1]; s.awaitsApproval() {
		x.approved(t, s, second(x.r.Approve(x.ctx, s.id)))
	}
}

func (x *trial) countApprovals(t *rapid.T) {
	var want, listed []string
	for _, s := range x.signals {
		if s.awaitsApproval() {
			want = append(want, s.id)
		}
	}
	for s, err := range x.r.All(x.ctx, store.Filter{Queue: x.queue, AwaitingApproval: true}) {
		require.NoError(t, err)
		listed = append(listed, s.ID)
	}
	require.ElementsMatch(t, want, listed)

	queues, err := x.r.Approvals(x.ctx)
	require.NoError(t, err)
	var counted int64
	for _, q := range queues {
		counted += q.Awaiting
	}
	require.EqualValues(t, len(want), counted)
}

func (s *modelSignal) requireApproval(t *rapid.T, got store.Signal) {
	require.Equal(t,
		fmt.Sprintln(s.id, s.req.NeedsApproval, s.approved, s.waitingFor(), s.awaitsApproval()),
		fmt.Sprintln(got.ID, got.NeedsApproval, !got.ApprovedAt.IsZero(), slices.Sorted(slices.Values(got.WaitingFor)), got.Allows(store.ActionApprove)),
		"id, needsApproval, approved, waitingFor, may be approved")
	// These two do not rest on the model.
	require.False(t, got.NeedsApproval && got.ApprovedAt.IsZero() && got.Fence > 0, "%s was claimed before its approval", got.ID)
	require.Equal(t, got.Phase == store.Waiting, len(got.WaitingFor) > 0, "%s is %s, and waits for %v", got.ID, got.Phase, got.WaitingFor)
}
