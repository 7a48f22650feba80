package store_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/store"
)

func TestTwinsDoNotBreakUpABatch(t *testing.T) {
	t.Parallel()
	r, tap := unopened(t).tapped()
	request := func(i int) store.Request {
		return store.Request{Fingerprint: fmt.Sprint("f", i%10), Target: fmt.Sprint("t", i/10), Cooldown: time.Minute}
	}
	ids := r.cancelled(100, request)
	r.set(bson.M{"finishedAt": ago(time.Hour)}, r.complete(r.spinning(request(0)))) // whose hold has lapsed
	r.submitN(30, func(i int) store.Request { return request(3*i + 1) })

	assert.Equal(t, 70, r.act(store.Decision{Action: store.ActionRetry, Filter: store.Filter{IDs: ids}, DryRun: true}).Changed)
	report, sent := r.actTapped(tap, retryCancelled)
	assert.Equal(t, store.Summary{Changed: 70, Skipped: 30, Reasons: []store.SkipReason{{Reason: store.ErrActiveTwin.Error(), Count: 30}}}, report.Summary)
	assert.Equal(t, []store.Phase{store.Pending, store.Cancelled}, r.phases(ids[0], ids[1]))
	assert.Less(t, len(sent), 15)
}

func TestATwinThatComesLateIsRefusedAlone(t *testing.T) {
	onEitherClient(t, func(t *testing.T, open opener, _ bool) {
		r := unopened(t).another()
		operator, tap := r.tappedOn(open)
		ids := r.cancelled(30, fingerprinted)
		tap.beforeWrite(func() { r.submit(fingerprinted(15)) })
		report := operator.act(retryCancelled)
		assert.Equal(t, []int{29, 1, 0}, counts(report))
		require.ErrorIs(t, report.Refusal, store.ErrActiveTwin)
		assert.Equal(t, ids[15:16], r.listIDs(retryCancelled.Filter))
	})
}

func TestADamagedTwinKeepsNoOtherSignalFromARetry(t *testing.T) {
	t.Parallel()
	r := open(t)
	ids := r.cancelled(30, fingerprinted)
	r.set(bson.M{"finishedAt": "damaged"}, r.complete(r.spinning(store.Request{Fingerprint: "f15", Cooldown: time.Hour})))
	report, _ := r.Act(t.Context(), retryCancelled) // nobody can tell whether its cooldown is over
	assert.Equal(t, 29, report.Changed)
	assert.Equal(t, ids[15:16], r.listIDs(retryCancelled.Filter))
}

func TestLookingForTwinsDoesNotReadEveryHolder(t *testing.T) {
	t.Parallel()
	const n, crowd = 200, 5000
	r, tap := unopened(t).tapped()
	ids := r.cancelled(n, fingerprinted)
	r.submitN(crowd, func(i int) store.Request { return fingerprinted(n + i) })
	assert.Less(t, r.examinedBy(tap, func() {
		assert.Equal(t, n, r.act(store.Decision{Action: store.ActionRetry, Filter: store.Filter{IDs: ids}, DryRun: true}).Changed)
	}), 5*n)
}
