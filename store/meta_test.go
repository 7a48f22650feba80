package store_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/metrics"
	"github.com/signal-spindle/spindle/migrations"
	"github.com/signal-spindle/spindle/store"
)

func TestARunningStoreNoticesANewerSchemaAndGoesOn(t *testing.T) {
	t.Parallel()
	for name, routine := range map[string]func(*rig){
		"check-in": func(r *rig) {
			_, _, err := r.CheckIn(r.t.Context(), store.WorkerInfo{ID: "w"})
			require.NoError(r.t, err)
		},
		"sweep": func(r *rig) { r.sweep() },
		"stats": func(r *rig) { r.stats() },
	} {
		t.Run(name, func(t *testing.T) {
			var log bytes.Buffer
			registry := prometheus.NewRegistry()
			r := open(t, func(c *store.Config) { c.Logger, c.Registerer = zerolog.New(zerolog.SyncWriter(&log)), registry })
			behind := metrics.NewSet(registry).Gauge(metrics.SchemaBehind)
			routine(r)
			require.NoError(t, r.CheckSchema(t.Context()))
			assert.Zero(t, testutil.ToFloat64(behind))

			newer := migrations.Version() + 2
			require.NoError(t, second(r.db.Collection(schema.Meta).UpdateByID(t.Context(), schema.MetaSchema, bson.M{"$set": bson.M{"version": newer}})))
			routine(r)
			assert.EqualValues(t, 2, testutil.ToFloat64(behind))
			routine(r)
			require.ErrorIs(t, r.CheckSchema(t.Context()), migrations.ErrSchemaNewer)
			r.complete(r.spinning(store.Request{}))

			require.NoError(t, r.Close(t.Context()))
			assert.Equal(t, 1, strings.Count(log.String(), "a later release has migrated the database: this process goes on working"))
			assert.Contains(t, log.String(), fmt.Sprintf(`{"level":"warn","found":%d,`, newer))
		})
	}
}

func TestADamagedRecordOfTheLastSweepStopsNoReclaim(t *testing.T) {
	t.Parallel()
	r := open(t)
	require.NoError(t, second(r.db.Collection(schema.Meta).InsertOne(t.Context(), bson.M{"_id": schema.MetaSweep, "at": true})))
	assert.Equal(t, store.Pending, r.reclaim(r.spinning(store.Request{})).Phase)
	assert.NotNil(t, r.stats().LastSweepAt)
}
