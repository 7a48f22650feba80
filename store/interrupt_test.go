package store_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/internal/testdb/proxy"
	"github.com/signal-spindle/spindle/store"
)

func TestASlowDatabaseIsNotTakenForALock(t *testing.T) {
	t.Parallel()
	r, link := open(t), testdb.Proxy(t)
	far, tap := r.tapped(onURI(link.URI()))
	far.SetExtraPatience(0)
	r.submitN(2, plain)
	claims := r.claimAll(store.ClaimRequest{Max: 2})
	for range 32 {
		link.Set(proxy.Trap{Request: proxy.Command("update"), Spring: func([]byte) bool { time.Sleep(4 * time.Second); return true }})
	}
	for range 2 { // it learns how slow the database is from a trial write, which outlasts the first
		_, _ = far.Heartbeat(t.Context(), claims...)
	}
	assert.Empty(t, named("killSessions", tap.during(func() { far.heartbeat(claims...) })))
}

func TestABatchThatIsSlowToArriveIsStillStored(t *testing.T) {
	t.Parallel()
	r := open(t)
	far, link := r.throughProxy(func(c *store.Config) { c.OpTimeout = patience })
	holder := r.submit(fingerprinted(0)).ID
	kills := make(chan struct{}, 2)
	for range cap(kills) {
		link.Set(proxy.Trap{Request: proxy.Command("killSessions"), Spring: func([]byte) bool { kills <- struct{}{}; return true }})
	}
	link.Set(proxy.Trap{Request: proxy.Command("insert"), Spring: func([]byte) bool {
		for range cap(kills) {
			select {
			case <-kills:
			case <-t.Context().Done():
			}
		}
		return true
	}})
	assert.Equal(t, holder, far.submitN(3, fingerprinted)[0])
	assert.EqualValues(t, 2, r.get(holder).Deduplication.OccurrenceCount)
	assert.Equal(t, 3, r.count(bson.M{}))
}

func TestASessionIsNotUsedAgainWhileItsKillMayStillLand(t *testing.T) {
	t.Parallel()
	r, link := open(t), testdb.Proxy(t)
	far, tap := r.tapped(onURI(link.URI()))
	far.SetExtraPatience(0)
	r.submit(fingerprinted(0))
	c := r.ack(r.next())
	abort := r.holdOpen(fingerprinted(0))
	doomed := make(chan []byte, 1)
	link.Set(proxy.Trap{Request: proxy.Command("killSessions"), Spring: func(kill []byte) bool {
		_, id := bson.Raw(kill).Lookup("killSessions", "0", "id").Binary()
		doomed <- id
		<-t.Context().Done()
		return false
	}})
	completed := make(chan error, 1)
	go func() { completed <- far.Complete(t.Context(), c) }()
	id := <-doomed
	abort()
	require.NoError(t, <-completed)
	for _, command := range tap.during(func() { together(8, func(int) error { return far.Ping(t.Context()) }) }) {
		assert.False(t, bytes.Contains(command, id), "%v", command)
	}
}
