package store_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/store"
)

func TestASignalThatWasNeverApprovedIsNeverClaimed(t *testing.T) {
	t.Parallel()
	for _, limits := range []store.Limits{{}, {GroupConcurrency: 1}} {
		r := open(t)
		r.setLimits(limits)
		id := r.cancel(r.submit(store.Request{NeedsApproval: true}).ID).ID
		r.set(bson.M{"phase": store.Pending}, id) // as the retry of schema version 1 does
		other := r.submit(store.Request{}).ID
		require.Equal(t, []string{other}, idsOf(r.claimAll(plenty)))
		assert.Equal(t, store.Waiting, r.get(id).Phase)
		assert.Equal(t, []store.Prerequisite{store.ForApproval}, r.get(id).WaitingFor)
		require.NoError(t, second(r.Approve(t.Context(), id)))
		assert.Equal(t, id, r.next().Signal.ID)
	}
}
