package store_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/store"
)

// Completions are repeated when the database is slow, so repeats must be cheap.
func TestRepeatedCompletionsNeedNoTransactionEach(t *testing.T) {
	onEitherClient(t, func(t *testing.T, open opener, transactions bool) {
		const n = 20 // one batch that is large enough for a transaction, and no more
		tap := new(tap)
		r := open(unopened(t), testdb.URI(t), tap.driver()).patient()
		r.submitN(n, fingerprinted)
		claims := r.claim(store.ClaimRequest{Max: n, Acknowledge: true})
		require.Len(t, claims, n)

		for range 2 {
			sent := tap.during(func() { r.complete(claims...) })
			assert.NotEmpty(t, slices.DeleteFunc(slices.Clone(sent), func(c bson.Raw) bool { return !writesSignals(c) }))
			if commits := named("commitTransaction", sent); transactions {
				assert.LessOrEqual(t, len(commits), 1)
			} else {
				assert.Empty(t, commits)
			}
		}
	})
}

func TestCompletionsWithOutputsShareAStatement(t *testing.T) {
	t.Parallel()
	const n = 64
	r, tap := unopened(t).tapped()
	r.submitN(n, plain)
	claims := r.claimAll(store.ClaimRequest{Max: n, Acknowledge: true})
	for i, c := range claims {
		c.SetOutput([]byte(quoted(2 + i)))
		c.SetLog("$phase")
	}
	statements := 0
	for _, command := range tap.during(func() { r.complete(claims...) }) {
		if writesSignals(command) {
			some, err := command.Lookup("updates").Array().Values()
			require.NoError(t, err)
			statements += len(some)
		}
	}
	if !r.routed() {
		assert.Less(t, statements, n)
	}
	for i, c := range claims {
		signal := r.get(c.Signal.ID)
		assert.Equal(t, []string{quoted(2 + i), "$phase"}, []string{string(signal.Output), signal.Log})
		assert.False(t, signal.FinishedAt.Before(signal.ClaimedAt))
	}
}
