package rig

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/mongod"
)

// A Cluster is a MongoDB deployment that a test may break.
type Cluster struct {
	// URI reaches it as an administrator.
	URI    string
	Client *mongo.Client
	// Nodes are the servers that clients talk to.
	Nodes []*Node
	// Shards has the replica sets behind a mongos, by name.
	Shards map[string]*Cluster
}

// A Node is a server that can be killed, and started again on its data and port.
type Node struct {
	// Client talks to this server alone.
	Client *mongo.Client

	t      testing.TB
	cfg    mongod.Config
	server *mongod.Server
}

// newNode starts a server as cfg says, on a folder and a port of its own.
func newNode(t testing.TB, cfg mongod.Config) *Node {
	t.Helper()
	if cfg.Binary == "" {
		var err error
		cfg.Binary, err = mongod.Find(t.Context(), os.Stderr)
		require.NoError(t, err)
	}
	cfg.Dir, cfg.Port = Scratch(t), FreePort(t)
	cfg.Args = append(cfg.Args, "--setParameter", "diagnosticDataCollectionEnabled=false")
	if cfg.Role != mongod.Router {
		cfg.Args = append(cfg.Args, "--oplogSize", "512", "--wiredTigerCacheSizeGB", "0.5", "--wiredTigerEngineConfigString", "log=(prealloc=false)",
			"--setParameter", "minSnapshotHistoryWindowInSeconds=5")
	}
	n := &Node{t: t, cfg: cfg}
	n.Start()
	t.Cleanup(n.Kill)
	n.Client = Connect(t, n.server.URI())
	return n
}

// Start starts the server, and waits until it listens.
func (n *Node) Start() {
	n.t.Helper()
	server, err := mongod.Start(n.t.Context(), n.cfg)
	require.NoError(n.t, err)
	n.server = server
}

// Kill ends the server as a crash would.
func (n *Node) Kill() { n.server.Kill() }

// Addr returns the server's host and port.
func (n *Node) Addr() string { return n.server.Addr() }

// A Hello is what a server says of itself.
type Hello struct {
	Primary   bool `bson:"isWritablePrimary"`
	Secondary bool `bson:"secondary"`
	// Election differs for each term of a primary.
	Election bson.ObjectID `bson:"electionId"`
}

// Hello is zero for a server that does not answer.
func (n *Node) Hello() (hello Hello) {
	select {
	case <-n.server.Done():
		return hello
	default:
	}
	ctx, cancel := context.WithTimeout(n.t.Context(), 2*time.Second)
	defer cancel()
	_ = n.Client.Database("admin").RunCommand(ctx, bson.M{"hello": 1}).Decode(&hello)
	return hello
}

// Connect returns a client that lasts as long as the test.
func Connect(t testing.TB, uri string) *mongo.Client {
	t.Helper()
	client, err := mongo.Connect(options.Client().ApplyURI(uri))
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = client.Disconnect(ctx)
	})
	return client
}

// Admin runs a command on the admin database.
func Admin(t testing.TB, client *mongo.Client, name string, value any, args ...bson.E) (bson.Raw, error) {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	return client.Database("admin").RunCommand(ctx, append(bson.D{{Key: name, Value: value}}, args...)).Raw()
}

// Primary waits until a node takes writes, and returns it.
func (c *Cluster) Primary(t testing.TB) *Node {
	t.Helper()
	var i int
	Until(t, "a primary", func() bool {
		i = slices.IndexFunc(c.Nodes, func(n *Node) bool { return n.Hello().Primary })
		return i >= 0
	})
	return c.Nodes[i]
}

// AwaitWhole waits until there is a primary and every other node follows it.
func (c *Cluster) AwaitWhole(t testing.TB) {
	t.Helper()
	for _, n := range c.Nodes {
		Until(t, n.Addr()+" to join", func() bool { hello := n.Hello(); return hello.Primary || hello.Secondary })
	}
	c.Primary(t)
}

// Standalone starts a server that is in no replica set, from binary or for "" from the usual mongod.
func Standalone(t testing.TB, binary string) *Cluster {
	t.Helper()
	return newNode(t, mongod.Config{Binary: binary, Role: mongod.Standalone}).alone()
}

// alone returns the cluster that clients reach through n alone.
func (n *Node) alone() *Cluster {
	return &Cluster{URI: n.server.URI(), Client: n.Client, Nodes: []*Node{n}}
}

// ReplicaSet starts a set of size members, from binary or for "" from the usual mongod.
func ReplicaSet(t testing.TB, size int, binary string) *Cluster {
	t.Helper()
	return replicaSet(t, size, binary)
}

func replicaSet(t testing.TB, size int, binary string, args ...string) *Cluster {
	t.Helper()
	const name = "set"
	c := &Cluster{}
	var members []bson.M
	var hosts []string
	for i := range size {
		n := newNode(t, mongod.Config{Binary: binary, Role: mongod.Standalone, Args: append([]string{"--replSet", name}, args...)})
		c.Nodes, hosts, members = append(c.Nodes, n), append(hosts, n.Addr()), append(members, bson.M{"_id": i, "host": n.Addr()})
	}
	_, err := Admin(t, c.Nodes[0].Client, "replSetInitiate", bson.M{
		"_id": name, "members": members,
		// Shortened, like Spindle's own timings.
		"settings": bson.M{"electionTimeoutMillis": 2500, "heartbeatIntervalMillis": 500},
	})
	require.NoError(t, err)
	c.AwaitWhole(t)
	c.URI = "mongodb://" + strings.Join(hosts, ",") + "/?replicaSet=" + name
	c.Client = Connect(t, c.URI)
	return c
}

// Sharded starts a config server, the shards "a" and "b", and a mongos, which is the one node.
func Sharded(t testing.TB) *Cluster {
	t.Helper()
	nodes := map[string]*Node{} // by replica set, so the mongos is under ""
	_, err := mongod.FormCluster(t.Context(), []string{"a", "b"}, func(cfg mongod.Config) (*mongod.Server, error) {
		nodes[cfg.SetName] = newNode(t, cfg)
		return nodes[cfg.SetName].server, nil
	})
	require.NoError(t, err)
	c := nodes[""].alone()
	c.Shards = map[string]*Cluster{"a": nodes["a"].alone(), "b": nodes["b"].alone()}
	return c
}

// Guarded starts a replica set of one that demands authentication.
func Guarded(t testing.TB) *Cluster {
	t.Helper()
	key := filepath.Join(t.TempDir(), "key")
	require.NoError(t, os.WriteFile(key, []byte(rand.Text()), 0o600))
	c := replicaSet(t, 1, "", "--auth", "--keyFile", key)
	// A server with no users lets a client on loopback create the first.
	c.URI = c.AddUser(t, "root", Role{Name: "root", Database: "admin"})
	c.Client = Connect(t, c.URI)
	return c
}

// A Role is a set of privileges on a database.
type Role struct {
	Name     string `bson:"role"`
	Database string `bson:"db"`
}

// AddUser creates a user with just these roles, and returns its URI.
func (c *Cluster) AddUser(t testing.TB, name string, roles ...Role) string {
	t.Helper()
	password := rand.Text()
	_, err := Admin(t, c.Client, "createUser", name, bson.E{Key: "pwd", Value: password}, bson.E{Key: "roles", Value: roles})
	require.NoError(t, err)
	return "mongodb://" + name + ":" + password + "@" + c.Nodes[0].Addr() + "/?directConnection=true&authSource=admin"
}
