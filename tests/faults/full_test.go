//go:build faults

package faults_test

import (
	"flag"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/testdb/proxy"
	"github.com/signal-spindle/spindle/tests/internal/rig"
)

var duration = flag.Duration("duration", 0, "the total length of the fault runs, each of which inflicts all its faults at least once")

const database = "spindle"

// direct is a site whose fleet finds the servers by itself.
func direct(c *rig.Cluster, uri string) site {
	return site{uri: c.URI, fleetURI: uri, database: database, cluster: c}
}

// linked is a site with one server, which each process reaches through a proxy.
func linked(t *testing.T, c *rig.Cluster, uri string) site {
	s, addr := direct(c, uri), c.Nodes[0].Addr()
	s.link = func() (*proxy.Proxy, string) {
		link, err := proxy.Listen(addr)
		require.NoError(t, err)
		t.Cleanup(link.Close)
		return link, strings.Replace(uri, addr, link.Addr(), 1)
	}
	return s
}

var (
	onProcesses = []fault{workerKilled, killedInStep, workerFrozen, rollingRestart, leaderKilled}
	onLinks     = slices.Concat(lostReplies, lostInSpin, []fault{lostDuplicate, lostFailure, blackHole, delay, leaderFrozen})
	onCommits   = []fault{lostCommit, lostKey, killedInFailure}
	onPolicies  = slices.Concat(onLimits, onTicks, onFlows, []fault{holderFrozenAgainAndAgain})
	onElections = []fault{stepDown, primaryKilled, rollback}
)

var topologies = []struct {
	name    string
	percent int // of the duration
	site    func(*testing.T) site
	faults  []fault
}{
	{"one-node", 18, func(t *testing.T) site {
		c := rig.ReplicaSet(t, 1, "")
		return linked(t, c, c.URI+"&directConnection=true")
	}, slices.Concat(onProcesses, onLinks, onCommits, onPolicies, batchTransactions)},

	{"distant", 14, func(t *testing.T) site {
		c := rig.ReplicaSet(t, 1, "")
		s := linked(t, c, c.URI+"&directConnection=true")
		s.delay = networkDelay
		return s
	}, slices.Concat(onProcesses, onLinks, onCommits, onPolicies)},

	{"three-node", 18, func(t *testing.T) site {
		c := rig.ReplicaSet(t, 3, "")
		return direct(c, c.URI)
	}, slices.Concat(onProcesses, onElections, []fault{majorityLost, fullOutage})},

	{"careless-uri", 8, func(t *testing.T) site {
		c := rig.ReplicaSet(t, 3, "")
		return direct(c, c.URI+"&w=1&journal=false&retryWrites=false&readPreference=secondary&readConcernLevel=available")
	}, slices.Concat(onElections, []fault{workerKilled})},

	{"standalone", 10, func(t *testing.T) site {
		c := rig.Standalone(t, rig.Mongod7(t)) // a standalone 8.0 loses journaled writes when it is killed: SERVER-139311
		s := linked(t, c, c.URI)
		s.standalone = true
		return s
	}, slices.Concat(onProcesses, onLinks, []fault{fullOutage})},

	{"sharded", 18, func(t *testing.T) site {
		c := rig.Sharded(t)
		output, err := migrateShard(t, c.URI, database, "--queue", singleQueue, "--queue", batchQueue, "--queue", limitedQueue)
		require.NoError(t, err, output)
		assertSpread(t, c, database, singleQueue, batchQueue, limitedQueue)
		return linked(t, c, c.URI)
	}, slices.Concat(onProcesses, onLinks, onCommits, onPolicies, []fault{chunkMigration, shardOutage})},

	{"mongodb-7", 7, func(t *testing.T) site {
		c := rig.ReplicaSet(t, 1, rig.Mongod7(t))
		return linked(t, c, c.URI+"&directConnection=true")
	}, slices.Concat(lostReplies, batchTransactions, []fault{workerKilled})},

	{"read-write-user", 7, func(t *testing.T) site {
		c := rig.Guarded(t)
		return linked(t, c, c.AddUser(t, "fleet", rig.Role{Name: "readWrite", Database: database}))
	}, slices.Concat(lostReplies, batchTransactions, []fault{workerKilled, leaderKilled})},
}

// longestRun keeps a whole run inside the longest window of the reclaim rate.
const longestRun = 30 * time.Minute

func TestFaults(t *testing.T) {
	for _, topology := range topologies {
		share := *duration / 100 * time.Duration(topology.percent)
		rounds := 1 + share/longestRun
		for range rounds {
			t.Run(topology.name, func(t *testing.T) { exercise(t, topology.site(t), share/rounds, topology.faults) })
		}
	}
}

// TestBehaviour runs the tests of the store and the worker on other deployments.
func TestBehaviour(t *testing.T) {
	for _, deployment := range []struct {
		name string
		uri  func(*testing.T) string
	}{
		{"sharded", func(t *testing.T) string { return rig.Sharded(t).URI }},
		{"mongodb-7", func(t *testing.T) string { return rig.ReplicaSet(t, 1, rig.Mongod7(t)).URI }},
		{"read-write-user", func(t *testing.T) string {
			// Each test makes a database of its own, and drops it at the end.
			c, anyDatabase := rig.Guarded(t), bson.M{"db": "", "collection": ""}
			_, err := rig.Admin(t, c.Client, "createRole", "tidy", bson.E{Key: "roles", Value: bson.A{}},
				bson.E{Key: "privileges", Value: []bson.M{{"resource": anyDatabase, "actions": []string{"dropDatabase"}}}})
			require.NoError(t, err)
			return c.AddUser(t, "tests", rig.Role{Name: "readWriteAnyDatabase", Database: "admin"}, rig.Role{Name: "tidy", Database: "admin"})
		}},
	} {
		t.Run(deployment.name, func(t *testing.T) {
			cmd := exec.CommandContext(t.Context(), "go", "test", "-count=1", "-p=1", "-timeout=30m", "./store", "./worker")
			cmd.Dir, cmd.Env = rig.Root(t), rig.Settings{"TEST_MONGO_URI=" + deployment.uri(t)}.Environment()
			output, err := cmd.CombinedOutput()
			t.Logf("\n%s", output)
			require.NoError(t, err)
		})
	}
}
