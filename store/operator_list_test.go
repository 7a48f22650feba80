package store_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/store"
)

func TestListFilters(t *testing.T) {
	t.Parallel()
	r := open(t)
	old := r.complete(r.spinning(store.Request{Queue: "other", Target: "t"}))
	r.set(bson.M{"createdAt": ago(time.Hour)}, old)
	failed := r.failed(store.Request{Fingerprint: "f", Target: "t"}).ID
	review := r.inReview(store.Request{Fingerprint: "ff"}).ID
	moved := r.reclaim(r.claimed(store.Request{})).ID
	r.claim(store.ClaimRequest{Worker: "successor"})
	pending := r.submit(store.Request{Fingerprint: "f"}).ID

	for _, tc := range []struct {
		filter store.Filter
		want   []string
	}{
		{store.Filter{}, []string{pending, moved, review, failed, old}},
		{store.Filter{IDs: []string{old, moved, "none"}}, []string{moved, old}},
		{store.Filter{Queue: queue}, []string{pending, moved, review, failed}},
		{store.Filter{Phases: []store.Phase{store.Completed, store.Pending}}, []string{pending, old}},
		{store.Filter{Phases: []store.Phase{store.Blocked}}, []string{}},
		{store.Filter{Fingerprint: "f"}, []string{pending, failed}},
		{store.Filter{Target: "t"}, []string{failed, old}},
		{store.Filter{Target: "t", Queue: queue, Phases: []store.Phase{store.Failed}}, []string{failed}},
		{store.Filter{Worker: "w"}, []string{moved, review, failed, old}},
		{store.Filter{Worker: "successor"}, []string{moved}},
		{store.Filter{Worker: "successor", Reclaimed: true}, []string{}},
		{store.Filter{Worker: "w", Reclaimed: true}, []string{moved}},
		{store.Filter{Reclaimed: true}, []string{moved}},
		{store.Filter{Since: r.get(failed).CreatedAt}, []string{pending, moved, review, failed}},
		{store.Filter{Error: "NO US"}, []string{failed}},
		{store.Filter{Review: true}, []string{review}},
	} {
		for _, size := range []int{0, 1, 2} {
			assert.Equal(t, tc.want, pluck(r.list(tc.filter, size), func(s store.Signal) string { return s.ID }), "%+v by %d", tc.filter, size)
		}
	}
	requireInvalid(t, second(r.List(t.Context(), store.Filter{Phases: []store.Phase{"Done"}}, "", 0)), "phase")
	requireInvalid(t, second(r.List(t.Context(), store.Filter{}, "", 1001)), "limit")
	for _, after := range []string{"junk", "_", "_AAAA"} {
		requireInvalid(t, second(r.List(t.Context(), store.Filter{}, after, 0)), "after")
	}
}

func TestAPageIsBounded(t *testing.T) {
	t.Parallel()
	r := open(t)
	firstPage := func() store.Page {
		page, err := r.List(t.Context(), store.Filter{}, "", 0)
		require.NoError(t, err)
		return page
	}
	r.submitN(50, plain)
	assert.Empty(t, firstPage().Next)
	r.submit(store.Request{})
	assert.Len(t, firstPage().Signals, 50)

	huge := []byte(`"` + strings.Repeat("x", store.MaxPayloadBytes-2) + `"`)
	r.multiply(r.submit(store.Request{Payload: huge}).ID, 17, bson.M{})
	page := firstPage()
	assert.Equal(t, 7, len(page.Signals)) // a failing Len would print them all
	assert.NotEmpty(t, page.Next)
}
