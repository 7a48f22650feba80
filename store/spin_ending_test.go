package store_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/mongod"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/store"
)

// farAndTapped opens one more store, 10 ms from the server, so that calls made together also go together.
// It is [rig.patient].
func (r *rig) farAndTapped(open opener) (*rig, *tap) {
	r.t.Helper()
	link, tap := testdb.Proxy(r.t), new(tap)
	far := open(r, link.URI(), tap.driver()).patient()
	link.Delay(10 * time.Millisecond)
	return far, tap
}

// spinningN submits n requests, and claims and acknowledges them.
func (r *rig) spinningN(n int, request func(i int) store.Request) []*store.Claim {
	r.t.Helper()
	r.submitN(n, request)
	claims := r.claimAll(store.ClaimRequest{Max: n, Acknowledge: true})
	require.Len(r.t, claims, n)
	return claims
}

type ended struct {
	phase store.Phase
	err   error
}

// failAll fails claims for good, all at once.
func (r *rig) failAll(claims []*store.Claim) []ended {
	return together(len(claims), func(i int) (e ended) {
		e.phase, e.err = r.Fail(r.t.Context(), claims[i], forGood)
		return e
	})
}

func allEnded(phase store.Phase, n int) []ended { return slices.Repeat([]ended{{phase: phase}}, n) }

// streaks counts the fingerprints that have failed so many times in a row.
func (r *rig) streaks(length int) int {
	r.t.Helper()
	n, err := r.db.Collection(schema.Streaks).CountDocuments(r.t.Context(), bson.M{"signals": bson.M{"$size": length}})
	require.NoError(r.t, err)
	return int(n)
}

// statementsOn returns the statements of those commands that update signals.
func statementsOn(t *testing.T, commands []bson.Raw) (statements []bson.RawValue) {
	t.Helper()
	for _, command := range named("update", commands) {
		if writesSignals(command) {
			values, err := command.Lookup("updates").Array().Values()
			require.NoError(t, err)
			statements = append(statements, values...)
		}
	}
	return statements
}

// mentioned counts those of ids that command has in it.
func mentioned(command bson.Raw, ids []string) int {
	return len(slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !bytes.Contains(command, []byte(id)) }))
}

func TestFailuresShareAWriteAndKeepWhatIsTheirOwn(t *testing.T) {
	onEitherClient(t, func(t *testing.T, opener opener, _ bool) {
		const n = 100
		r := open(t)
		far, tap := r.farAndTapped(opener)
		r.submitN(n, fingerprinted)
		claims := r.claimAll(store.ClaimRequest{Max: n, Batch: 1, Acknowledge: true}) // so each has its own token
		text := func(i int) string { return fmt.Sprint("$payload ", i) }

		sent := tap.during(func() {
			require.NoError(t, errors.Join(together(n, func(i int) error {
				claims[i].SetLog("$log " + text(i))
				return second(far.Fail(t.Context(), claims[i], store.Failure{Error: text(i)}))
			})...))
		})
		assert.Less(t, len(sent), n/4)
		if !r.routed() {
			assert.Less(t, len(statementsOn(t, sent)), n/4)
		}
		waits := map[time.Duration]bool{}
		for i, c := range claims {
			signal := r.get(c.Signal.ID)
			require.Len(t, signal.History, 1)
			assert.Equal(t, text(i), signal.History[0].Error)
			assert.Equal(t, "$log "+text(i), signal.Log)
			waits[signal.RunAt.Sub(signal.History[0].At)] = true
			assert.Equal(t, store.Pending, r.fail(c, store.Failure{}), "a repeat finds its receipt")
		}
		assert.Greater(t, len(waits), n/2, "the retries are spread out")
	})
}

// outline is a stored signal without the values that differ between two that have had the same life.
func outline(value any) any {
	switch value := value.(type) {
	case bson.D:
		fields := bson.M{}
		for _, field := range value {
			fields[field.Key] = field.Value
		}
		return outline(fields)
	case bson.M:
		fields := maps.Clone(value)
		for name, field := range fields {
			fields[name] = outline(field)
			if slices.Contains([]string{"_id", "lane", "fingerprint", "token", "stamp"}, name) {
				fields[name] = "its own"
			}
		}
		return fields
	case bson.A:
		return pluck(value, outline)
	case bson.DateTime:
		return "a time"
	}
	return value
}

func TestABatchStoresWhatALoneEndingDoes(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*rig, *store.Claim) (store.Phase, error){
		"fail":          func(r *rig, c *store.Claim) (store.Phase, error) { return r.Fail(t.Context(), c, store.Failure{}) },
		"fail for good": func(r *rig, c *store.Claim) (store.Phase, error) { return r.Fail(t.Context(), c, forGood) },
		"release":       func(r *rig, c *store.Claim) (store.Phase, error) { return r.Release(t.Context(), c, "deploy") },
		"snooze":        func(r *rig, c *store.Claim) (store.Phase, error) { return r.Snooze(t.Context(), c, time.Hour) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := open(t)
			far, _ := r.farAndTapped(byURI)
			claims := r.spinningN(30, fingerprinted)
			full := slices.Repeat([]bson.M{{"outcome": store.OutcomeFailed}}, 20)
			r.set(bson.M{"history": full, "snoozes": int64(2), "suspicion": store.SuspicionLow}, idsOf(claims)...)
			changes, err := testdb.Client(t).Database(r.db.Name()).Collection(schema.Signals).Watch(t.Context(), mongo.Pipeline{})
			require.NoError(t, err)
			defer changes.Close(t.Context())

			require.NoError(t, second(end(r, claims[0])))
			require.NoError(t, errors.Join(together(len(claims)-1, func(i int) error { return second(end(far, claims[i+1])) })...))
			for _, c := range claims {
				require.Equal(t, outline(r.stored(claims[0].Signal.ID)), outline(r.stored(c.Signal.ID)))
				require.True(t, changes.Next(t.Context()))
				require.NotZero(t, changes.Current.Lookup("updateDescription", "updatedFields", "phase"), "which wakes other processes")
			}
		})
	}
}

func TestABatchOfStrikesChangesOnlyTheStreaksOfThoseThatItEnds(t *testing.T) {
	t.Parallel()
	const n = 60
	r := open(t)
	far, tap := r.farAndTapped(byURI)
	first := r.spinningN(n, fingerprinted)
	sent := tap.during(func() { assert.Equal(t, allEnded(store.Failed, n), far.failAll(first)) })
	assert.Less(t, len(sent), n/2)
	assert.Equal(t, n, r.streaks(1))

	// The former owners' claims have the same ids as the current ones, and the repeats the same fingerprints.
	former := r.spinningN(n, fingerprinted)
	r.abandon(former...)
	r.sweep()
	r.set(bson.M{"suspicion": "$$REMOVE"}, idsOf(former)...)
	current := r.claimAll(store.ClaimRequest{Max: n, Acknowledge: true})
	r.complete(current[:n/2]...)
	results := far.failAll(slices.Concat(former, first, current[n/2:]))
	for _, result := range results[:n] {
		require.ErrorIs(t, result.err, store.ErrClaimLost)
	}
	assert.Equal(t, allEnded(store.Failed, n+n/2), results[n:])
	assert.Equal(t, []int{0, n / 2}, []int{r.streaks(1), r.streaks(2)})

	far.failAll(r.spinningN(n, fingerprinted))
	assert.Equal(t, n/2, r.count(bson.M{"phase": store.Blocked}))
	assert.Equal(t, []int{n / 2, n / 2}, []int{r.streaks(1), r.streaks(3)})
}

func TestFormerOwnersChangeNothingByFailingTogetherWithCurrentOnes(t *testing.T) {
	t.Parallel()
	const n = 40
	r := open(t)
	far, _ := r.farAndTapped(byURI)
	former := r.spinningN(n, plain)
	for _, c := range former {
		r.release(c)
	}
	current := r.claimAll(store.ClaimRequest{Max: n, Acknowledge: true}) // which differ from those only in their token
	results := far.failAll(slices.Concat(former, current[:n/2]))
	for _, result := range results[:n] {
		require.ErrorIs(t, result.err, store.ErrClaimLost)
	}
	assert.Equal(t, allEnded(store.Failed, n/2), results[n:])
	assert.ElementsMatch(t, idsOf(current[n/2:]), r.listIDs(store.Filter{Phases: []store.Phase{store.Processing}}))
}

// A standalone server has no transaction to undo a write that it refuses in part.
func TestStrikesKeepTheirStreaksOnAStandaloneServer(t *testing.T) {
	t.Parallel()
	const n = 40
	server := testdb.Server(t, mongod.Config{Role: mongod.Standalone})
	r := &rig{t: t, db: callersClient(t, server.URI(), options.Client()).Database("spindle")}
	r, tap := r.tapped(onURI(server.URI()))
	claims := r.spinningN(n, fingerprinted)
	r.abandon(claims...)
	r.set(bson.M{"maxAttempts": 1}, idsOf(claims)...)
	tap.beforeWrite(func() { r.set(bson.M{"history": "none"}, claims[n/2].Signal.ID) })
	reclaims, err := r.Sweep(t.Context(), window)
	require.ErrorContains(t, err, claims[n/2].Signal.ID)
	assert.Len(t, reclaims, n-1)
	assert.Equal(t, n-1, r.streaks(1))
}

func TestAStrikeIsNotStoredWithoutItsStreak(t *testing.T) {
	onEitherClient(t, func(t *testing.T, opener opener, _ bool) {
		const n = 40
		r := open(t)
		far, _ := r.farAndTapped(opener)
		claims := r.spinningN(n, fingerprinted)
		refused := claims[n/2].Signal.ID
		require.NoError(t, r.db.RunCommand(t.Context(), bson.D{
			{Key: "collMod", Value: schema.Streaks}, {Key: "validator", Value: bson.M{"signals": bson.M{"$ne": refused}}},
		}).Err())
		results := far.failAll(claims)
		require.Error(t, results[n/2].err)
		assert.Equal(t, store.Processing, r.get(refused).Phase)
		assert.Equal(t, allEnded(store.Failed, n-1), slices.Delete(results, n/2, n/2+1))
		assert.Equal(t, n-1, r.streaks(1))
	})
}
