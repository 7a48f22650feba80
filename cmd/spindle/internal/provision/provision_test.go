package provision_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/provision"
	"github.com/signal-spindle/spindle/internal/mongod"
	"github.com/signal-spindle/spindle/store"
)

func TestAServerWhoseReplicaSetIsNew(t *testing.T) {
	server, err := mongod.Start(t.Context(), mongod.Config{Dir: t.TempDir(), Role: mongod.Standalone, Args: []string{"--replSet", "rs0"}})
	require.NoError(t, err)
	t.Cleanup(server.Kill)
	direct := store.Config{URI: "mongodb://" + server.Addr() + "/jobs?directConnection=true"}
	discovered := store.Config{URI: "mongodb://" + server.Addr() + "/jobs?replicaSet=rs0"}

	_, err = store.Open(t.Context(), direct)
	require.ErrorContains(t, err, "--init-replica-set")

	// Two race to initiate it, and two only wait for that.
	var all errgroup.Group
	for _, cfg := range []store.Config{direct, discovered} {
		for _, member := range []string{"", server.Addr()} {
			all.Go(func() error {
				_, err := provision.Run(t.Context(), cfg, provision.Plan{Wait: time.Minute, ReplicaSet: member})
				return err
			})
		}
	}
	require.NoError(t, all.Wait())

	direct.SkipMigrate = true
	st, err := store.Open(t.Context(), direct)
	require.NoError(t, err)
	require.NoError(t, st.Close(t.Context()))

	name, err := provision.Run(t.Context(), direct, provision.Plan{Wait: time.Minute, Shard: true})
	require.ErrorContains(t, err, "mongos")
	require.Equal(t, "jobs", name)
}
