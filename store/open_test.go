package store_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/migrations"
	"github.com/signal-spindle/spindle/store"
)

func TestWritesGoToAMajorityAndReadsToThePrimaryWhateverTheURISays(t *testing.T) {
	onEitherClient(t, func(t *testing.T, open opener, transactions bool) {
		base, query, _ := strings.Cut(testdb.URI(t), "?")
		if strings.Count(base, "/") < 3 {
			base += "/"
		}
		lax := strings.TrimSuffix(base+"?w=1&readPreference=secondary&readConcernLevel=available&"+query, "&")
		tap := new(tap)
		var r *rig
		var claims []*store.Claim
		sent := tap.during(func() {
			r = open(unopened(t), lax, tap.driver()).patient()
			r.blocked(flaky)
			r.submitN(64, plain)
		})
		batch := tap.during(func() { claims = r.claim(store.ClaimRequest{Max: 64, Acknowledge: true}) })
		assert.Equal(t, transactions, len(named("commitTransaction", batch)) > 0)
		sent = slices.Concat(sent, batch, tap.during(func() {
			r.heartbeat(claims...)
			r.complete(claims[1:]...)
			r.cancel(r.reclaim(claims[0]).ID)
			r.stats()
			require.NoError(t, second(r.TryLock(t.Context(), "l", 0)))
			require.NoError(t, r.Ping(t.Context()))
			r.list(store.Filter{}, 0)
		}))
		require.NotEmpty(t, sent)
		for _, command := range sent {
			name, _ := nameOf(command)
			if isWrite(name) && !inTransaction(command) || name == "commitTransaction" || name == "createIndexes" {
				w, _ := command.Lookup("writeConcern", "w").StringValueOK()
				assert.Equal(t, "majority", w, "%v", command)
			}
			// On a direct connection the driver spells "primary" as "primaryPreferred".
			mode, _ := command.Lookup("$readPreference", "mode").StringValueOK()
			assert.Contains(t, []string{"", "primary", "primaryPreferred"}, mode, "%v", command)
		}
	})
}

func TestAPasswordIsNeverInAnError(t *testing.T) {
	t.Parallel()
	r, link := blank(t), testdb.Proxy(t)
	at := "@" + link.Addr() + "/?directConnection=true"
	for _, uri := range []string{
		"mongodb://u:hunter2" + at, "mongodb://u:hunter2%zz" + at, "mongodb://u:hunter2@x" + at, "mongodb://u:hunter2/x" + at,
		"mongodb://u:hunter2:x" + at, "mongo://u:hunter2" + at, "u:hunter2" + at, "u:hunter2://x" + at,
		"mongodb://u:hunter2" + at + "&connectTimeoutMS=soon", "mongodb://u:hunter2",
	} {
		_, err := r.tryOpen(onURI(uri))
		require.Error(t, err, uri)
		assert.NotContains(t, err.Error(), "hunter2", uri)
	}
	assert.ErrorContains(t, second(r.tryOpen(onURI("mongodb://u:hunter2/x"+at))), "percent-encode")
}

func TestOpenSaysWhatIsWrong(t *testing.T) {
	t.Parallel()
	r, link := blank(t), testdb.Proxy(t)
	for field, spoil := range map[string]option{
		"URI":        onURI(""),
		"Database":   func(c *store.Config) { c.Database = "a.b" },
		"RetryMax":   func(c *store.Config) { c.RetryBase = time.Hour },
		"BlockAfter": func(c *store.Config) { c.BlockAfter = -1 },
		"Retention":  func(c *store.Config) { c.Retention = -1 },
		"RateWindow": func(c *store.Config) { c.RateWindow = 2 * time.Hour },
	} {
		requireInvalid(t, second(r.tryOpen(spoil)), field)
	}
	link.Cut()
	_, err := store.Open(t.Context(), store.Config{URI: link.URI(), Database: r.db.Name(), OpTimeout: 100 * time.Millisecond})
	assert.ErrorIs(t, err, store.ErrUnreachable)
}

func TestSchemaVersions(t *testing.T) {
	t.Parallel()
	r, skip := blank(t), func(c *store.Config) { c.SkipMigrate = true }
	require.ErrorIs(t, second(r.tryOpen(skip)), migrations.ErrSchemaOlder)
	for _, err := range together(6, func(int) error { return second(r.tryOpen()) }) {
		require.NoError(t, err, "migrations may race")
	}
	migrated := r.another(skip)
	id := migrated.submit(flaky).ID

	// As if a migration had died before recording its version.
	setVersion := func(version int) {
		require.NoError(t, second(r.db.Collection(schema.Meta).UpdateByID(t.Context(), "schema", bson.M{"$set": bson.M{"version": version}})))
	}
	setVersion(0)
	assert.Equal(t, id, r.another().submit(flaky).ID)

	setVersion(migrations.Version() + 1)
	assert.ErrorIs(t, second(r.tryOpen()), migrations.ErrSchemaNewer)
	assert.ErrorIs(t, second(r.tryOpen(skip)), migrations.ErrSchemaNewer)
}

func TestCloseLeavesTheCallersClientConnected(t *testing.T) {
	t.Parallel()
	client := callersClient(t, testdb.URI(t), options.Client())
	r := open(t, onClient(client))
	r.Wait(t.Context(), queue, tick)
	require.NoError(t, r.Close(t.Context()))
	require.NoError(t, r.Close(t.Context()))
	assert.NoError(t, client.Ping(t.Context(), nil))
}
