//go:build system

package console_test

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/gateway"
	"github.com/signal-spindle/spindle/internal/mongod"
	"github.com/signal-spindle/spindle/internal/testdb/proxy"
	"github.com/signal-spindle/spindle/store"
)

// failAll fails every signal that is due, and returns how many that was.
func (r *rig) failAll() (failed int) {
	r.t.Helper()
	for {
		claims, err := r.store.Claim(r.t.Context(), store.ClaimRequest{Queue: "default", Worker: "w", Max: 500, Acknowledge: true})
		require.NoError(r.t, err)
		if len(claims) == 0 {
			return failed
		}
		results := make(chan error)
		for _, claim := range claims {
			go func() {
				_, err := r.store.Fail(r.t.Context(), claim, store.Failure{Error: "boom", Permanent: true})
				results <- err
			}()
		}
		for range claims {
			assert.NoError(r.t, <-results)
		}
		failed += len(claims)
	}
}

func TestBrowserFinishesABulkActionThatAStepDownCutShort(t *testing.T) {
	const total = 1300 // more than the store writes at once
	server, err := mongod.Start(t.Context(), mongod.Config{Dir: t.TempDir()})
	require.NoError(t, err)
	t.Cleanup(server.Kill)
	client, err := mongo.Connect(options.Client().ApplyURI(server.URI()))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Disconnect(context.Background())) })
	admin := func(command ...bson.E) error {
		return client.Database("admin").RunCommand(t.Context(), bson.D(command)).Err()
	}
	link, err := proxy.Listen(server.Addr())
	require.NoError(t, err)
	t.Cleanup(link.Close)

	direct := startOn(t, store.Config{URI: server.URI(), Database: "failover"}, gateway.Config{})
	direct.submitAll(slices.Repeat([]store.Request{{}}, total)...)
	require.Equal(t, total, direct.failAll())
	b := startOn(t, store.Config{URI: link.URI(), Database: "failover", OpTimeout: 5 * time.Second}, gateway.Config{}).browse()
	b.open("/signals?phase=Failed")
	b.click(button("Retry all that match"))
	b.await(shows("Retry 1300 signals?"))

	// The primary steps down just after it has stored a write, whose answer is lost.
	link.Set(proxy.Trap{Request: proxy.Update, Reply: func([]byte) bool { return true }, Spring: func([]byte) bool {
		assert.NoError(t, admin(bson.E{Key: "replSetStepDown", Value: 600}, bson.E{Key: "force", Value: true}))
		return false
	}})
	b.click(element("[name=confirmed]"))
	b.await(shows("The action was cut short"))
	figure := func(pattern string) int {
		n, err := strconv.Atoi(evaluate[string](b, `document.body.innerText.match(/`+pattern+`/)?.[1] ?? "0"`))
		require.NoError(t, err)
		return n
	}
	changed, inDoubt := figure(`(\d+) signals? changed`), figure(`(\d+) more may or may not`)

	require.NoError(t, admin(bson.E{Key: "replSetFreeze", Value: 0}))
	require.Eventually(t, func() bool {
		return b.store.SetLimits(t.Context(), "other", store.Limits{Concurrency: 1}) == nil && direct.store.Ping(t.Context()) == nil
	}, patience, glance)
	retried := direct.failAll() // so these are Failed again, and match the filter
	require.Less(t, retried, total)
	require.GreaterOrEqual(t, retried, changed)
	require.LessOrEqual(t, retried, changed+inDoubt)
	t.Logf("the page said %d changed and %d in doubt; %d had changed", changed, inDoubt, retried)

	b.click(button("Finish the other " + strconv.Itoa(total-changed)))
	b.await(shows("Retry: " + strconv.Itoa(total-retried) + " signals changed, " + strconv.Itoa(retried-changed) + " skipped"))
	require.Equal(t, total-retried, direct.failAll())
	for s, err := range direct.store.All(t.Context(), store.Filter{}) {
		require.NoError(t, err)
		require.Len(t, s.History, 2, "it ran once at first, and once for the retry")
	}
	b.goBack()
	b.await(shows("The action was cut short"))
}
