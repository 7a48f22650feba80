package store_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/store"
)

func TestARepeatedCancelWaitsForAMajority(t *testing.T) {
	t.Parallel()
	req := store.Request{Fingerprint: "f"}
	for name, cancel := range map[string]func(context.Context, *rig) error{
		"resolve": func(ctx context.Context, r *rig) error { return second(r.Resolve(ctx, req)) },
		"cancel": func(ctx context.Context, r *rig) error {
			return second(r.CancelAll(ctx, store.Filter{Phases: []store.Phase{store.Pending}}, false))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, server, holdConfirmations := withOwnServer(t)
			hasty := r.another(onURI(server.URI()), func(c *store.Config) { c.OpTimeout = time.Second })
			id := r.submit(req).ID
			confirm := setUnconfirmed(r, holdConfirmations, id, store.Cancelled)
			assert.Error(t, cancel(t.Context(), hasty))
			confirm()
			require.NoError(t, cancel(t.Context(), r))
		})
	}
}

func TestAPauseIsNotSkippedWhileAResumeIsOnItsWay(t *testing.T) {
	t.Parallel()
	r, server, holdConfirmations := withOwnServer(t)
	hasty := r.another(onURI(server.URI()), func(c *store.Config) { c.OpTimeout = time.Second })
	r.setSchedule(store.Schedule{Name: "s", Every: time.Hour})
	require.NoError(t, r.PauseSchedule(t.Context(), "s"))

	holdConfirmations(true)
	var resume errgroup.Group
	resume.Go(func() error { return r.ResumeSchedule(t.Context(), "s") })
	r.until("the resume", func() bool { return r.scheduleDocs().FindOne(t.Context(), bson.M{"state.paused": true}).Err() != nil })
	assert.Error(t, hasty.PauseSchedule(t.Context(), "s"))
	holdConfirmations(false)
	require.NoError(t, resume.Wait())
}

func TestAScheduleKeepsARunWhoseEndingCanBeRolledBack(t *testing.T) {
	t.Parallel()
	r, _, holdConfirmations := withOwnServer(t)
	r.setSchedule(store.Schedule{Name: "s", Every: time.Hour})
	run, err := r.RunSchedule(t.Context(), "s")
	require.NoError(t, err)

	confirm := setUnconfirmed(r, holdConfirmations, run.ID, store.Completed)
	var next errgroup.Group
	next.Go(func() error { return second(r.RunSchedule(t.Context(), "s")) })
	r.until("the second run", func() bool { return r.count(bson.M{}) == 2 })
	assert.NoError(t, r.scheduleDocs().FindOne(t.Context(), bson.M{"state.runs": run.ID}).Err())
	confirm()
	require.NoError(t, next.Wait())
}

func TestAnInputOutlastsADependentsEndingThatCanBeRolledBack(t *testing.T) {
	t.Parallel()
	r, _, holdConfirmations := withOwnServer(t)
	ids := r.submitLinked(store.Request{Ref: "a"}, store.Request{After: []string{"a"}})
	r.complete(r.only(ids[0]))
	r.settled()
	deletable := func() int {
		return r.act(store.Decision{Action: store.ActionDelete, Filter: store.Filter{IDs: ids[:1]}, DryRun: true}).Changed
	}

	confirm := setUnconfirmed(r, holdConfirmations, ids[1], store.Completed)
	assert.Zero(t, deletable())
	confirm()
	assert.Equal(t, 1, deletable())
}

// setUnconfirmed gives a signal a phase that no majority has until confirm is called.
func setUnconfirmed(r *rig, holdConfirmations func(bool), id string, phase store.Phase) (confirm func()) {
	holdConfirmations(true)
	var write errgroup.Group
	write.Go(func() error {
		return second(r.signals().UpdateByID(r.t.Context(), id, bson.M{"$set": bson.M{"phase": phase}}))
	})
	r.until("the write", func() bool { return r.count(bson.M{"_id": id, "phase": phase}) == 1 })
	return func() {
		holdConfirmations(false)
		require.NoError(r.t, write.Wait())
	}
}
