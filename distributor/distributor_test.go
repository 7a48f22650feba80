package distributor_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/distributor"
	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/store"
)

func TestMain(m *testing.M) { os.Exit(testdb.Main(m)) }

func open(t *testing.T, uri, database string) *store.Store {
	return openWith(t, store.Config{URI: uri, Database: database})
}

func openWith(t *testing.T, cfg store.Config) *store.Store {
	st, err := testdb.Open(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = st.Close(context.Background()) })
	return st
}

// A daemon is a running distributor.
type daemon struct {
	t        *testing.T
	registry *prometheus.Registry
	log      bytes.Buffer // to be read after stop
	stop     func()
}

// start runs a distributor that sweeps often. Its window and its alert are the defaults.
func start(t *testing.T, st *store.Store, cfg distributor.Config) *daemon {
	d := &daemon{t: t, registry: prometheus.NewRegistry()}
	cfg.Heartbeat, cfg.SweepEvery = cmp.Or(cfg.Heartbeat, 200*time.Millisecond), 50*time.Millisecond
	cfg.Registerer, cfg.Logger = d.registry, zerolog.New(zerolog.SyncWriter(&d.log))
	dist, err := distributor.New(st, cfg)
	require.NoError(t, err)

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, dist.Run(ctx)) })
	d.stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(func() {
		d.stop()
		if t.Failed() {
			t.Log(d.log.String())
		}
	})
	return d
}

func (d *daemon) scrape() string {
	response := httptest.NewRecorder()
	promhttp.HandlerFor(d.registry, promhttp.HandlerOpts{}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	return response.Body.String()
}

// shows waits for one scrape to have all of these lines.
func (d *daemon) shows(lines ...string) {
	d.t.Helper()
	require.EventuallyWithT(d.t, func(t *assert.CollectT) {
		assert.Subset(t, strings.Split(d.scrape(), "\n"), lines)
	}, time.Minute, 10*time.Millisecond)
}

// value returns a metric without labels, or 0 if it is absent.
func (d *daemon) value(name string) (value float64) {
	if _, rest, found := strings.Cut(d.scrape(), "\n"+name+" "); found {
		_, _ = fmt.Sscan(rest, &value)
	}
	return value
}

func until(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

func get(t *testing.T, st *store.Store, id string) store.Signal {
	signal, err := st.Get(t.Context(), id)
	require.NoError(t, err)
	return signal
}

func awaitReclaim(t *testing.T, st *store.Store, c *store.Claim) {
	t.Helper()
	until(t, "the claim is taken back", func() bool { return get(t, st, c.Signal.ID).Phase != store.Processing })
}

func claim(t *testing.T, st *store.Store, queue, worker string, n int) []*store.Claim {
	_, err := st.SubmitBatch(t.Context(), slices.Repeat([]store.Request{{Queue: queue}}, n))
	require.NoError(t, err)
	var claims []*store.Claim
	until(t, "all are claimed", func() bool { // a slow write may be given up in part
		more, err := st.Claim(t.Context(), store.ClaimRequest{Queue: queue, Worker: worker, Max: n - len(claims), Acknowledge: true})
		require.NoError(t, err)
		claims = append(claims, more...)
		return len(claims) == n
	})
	return claims
}

// abandon makes every claim look as if its worker had died long ago.
func abandon(t *testing.T, database string) {
	long := time.Now().Add(-time.Hour)
	set(t, database, bson.M{"phase": store.Processing}, bson.M{"claimedAt": long, "timeout": long})
}

// set changes stored signals behind the store's back.
func set(t *testing.T, database string, filter, fields bson.M) {
	_, err := testdb.Client(t).Database(database).Collection("signals").UpdateMany(t.Context(), filter, bson.M{"$set": fields})
	require.NoError(t, err)
}

// awaitReclaiming waits until a distributor is out of grace, and has made a whole sweep since the call.
func awaitReclaiming(t *testing.T, st *store.Store, database string) {
	t.Helper()
	for range 2 {
		c, long := claim(t, st, "bait-"+rand.Text(), "dead", 1)[0], time.Now().Add(-100*time.Hour)
		set(t, database, bson.M{"_id": c.Signal.ID}, bson.M{"claimedAt": long, "timeout": long})
		awaitReclaim(t, st, c)
	}
}

func TestTheAlertIsOnOnlyAboveFivePercent(t *testing.T) {
	t.Parallel()
	database := testdb.Migrated(t)
	st := open(t, testdb.URI(t), database)
	for queue, completed := range map[string]int{"exactly": 95, "above": 94, "healthy": 10} {
		for _, c := range claim(t, st, queue, "alive", completed) {
			require.NoError(t, st.Complete(t.Context(), c))
		}
	}
	claim(t, st, "exactly", "dead-1", 5)
	claim(t, st, "above", "dead-1", 5)
	claim(t, st, "wiped-out", "dead-2", 3)
	_, err := st.Submit(t.Context(), store.Request{Queue: "quiet", RunAt: time.Now().Add(-time.Hour)})
	require.NoError(t, err)
	set(t, database, bson.M{"queue": "quiet"}, bson.M{"createdAt": time.Now().Add(-time.Hour)})
	abandon(t, database)

	d := start(t, st, distributor.Config{})
	d.shows(
		`spindle_reclaim_ratio{queue="exactly"} 0.05`, `spindle_reclaim_alert{queue="exactly"} 0`,
		fmt.Sprintf(`spindle_reclaim_ratio{queue="above"} %v`, 5.0/99), `spindle_reclaim_alert{queue="above"} 1`,
		`spindle_reclaim_ratio{queue="wiped-out"} 1`, `spindle_reclaim_alert{queue="wiped-out"} 1`,
		`spindle_reclaim_ratio{queue="healthy"} 0`, `spindle_reclaim_ratio{queue="quiet"} 0`,
		`spindle_reclaimed_total{outcome="requeued",queue="exactly"} 5`,
		`spindle_recent_reclaims{worker="dead-1"} 10`, `spindle_recent_reclaims{worker="dead-2"} 3`,
		`spindle_signals{phase="Completed",queue="exactly"} 95`, `spindle_signals{phase="Pending",queue="exactly"} 5`,
		`spindle_awaiting_review{queue="quiet"} 0`, `spindle_reclaimed_last_sweep 0`,
	)
	assert.Regexp(t, `spindle_oldest_pending_seconds{queue="quiet"} 36\d\d`, d.scrape())
	d.stop()
	assert.Contains(t, d.log.String(), `"worker":"dead-2","claims":3`)
	assert.Regexp(t, `"queue":"above".*reclaim alert on`, d.log.String())
	assert.NotRegexp(t, `"queue":"exactly".*reclaim alert on`, d.log.String())
}

func TestANewDistributorSweepsButWaitsToReclaim(t *testing.T) {
	t.Parallel()
	database := testdb.Migrated(t)
	st := open(t, testdb.URI(t), database)
	c := claim(t, st, "q", "w", 1)[0]
	abandon(t, database)

	d := start(t, st, distributor.Config{Heartbeat: time.Hour})
	d.shows("spindle_reclaimed_last_sweep 0", `spindle_signals{phase="Processing",queue="q"} 1`)
	assert.NotContains(t, d.scrape(), "spindle_last_sweep_timestamp_seconds", "a sweep that leaves an abandoned claim is not whole")
	assert.NoError(t, st.Complete(t.Context(), c))
	until(t, "a sweep is recorded", func() bool { return d.value("spindle_last_sweep_timestamp_seconds") > 0 })
}

func TestSlowSweepsDoNotPassForAnOutage(t *testing.T) {
	t.Parallel()
	database, link := testdb.Migrated(t), testdb.Proxy(t)
	claim(t, open(t, testdb.URI(t), database), "q", "w", 1)
	abandon(t, database)
	far := open(t, link.URI(), database)

	// One command takes a fifth of the heartbeat and of the lease, and a sweep is six or more.
	link.Delay(100 * time.Millisecond)
	d := start(t, far, distributor.Config{Heartbeat: time.Second, LeaderLease: time.Second})
	d.shows(`spindle_reclaimed_total{outcome="requeued",queue="q"} 1`)
}

func TestOnlyTheLeaderPublishes(t *testing.T) {
	t.Parallel()
	database, link := testdb.Migrated(t), testdb.Proxy(t)
	st := open(t, testdb.URI(t), database)
	claim(t, st, "q", "w", 1)
	const census = `spindle_signals{phase="Processing",queue="q"} 1`

	cutOff := openWith(t, store.Config{URI: link.URI(), Database: database, OpTimeout: 2 * time.Second})
	first := start(t, cutOff, distributor.Config{LeaderLease: 3 * time.Second})
	first.shows("spindle_leader 1", census)
	second := start(t, st, distributor.Config{LeaderLease: time.Hour})
	second.shows(`spindle_leader 0`)
	assert.NotContains(t, second.scrape(), "spindle_signals")

	link.Cut()
	second.shows("spindle_leader 1", census)
	first.shows("spindle_leader 0")
	assert.NotContains(t, first.scrape(), "spindle_signals")

	// A leader that stops hands over without waiting out its hour.
	link.Restore()
	second.stop()
	first.shows("spindle_leader 1", census)
}

func TestNewRefusesABadConfig(t *testing.T) {
	t.Parallel()
	for field, cfg := range map[string]distributor.Config{
		"ReclaimAlert": {ReclaimAlert: 5},
		"SweepEvery":   {SweepEvery: -time.Second},
		"LeaderLease":  {LeaderLease: 30},
	} {
		_, err := distributor.New(new(store.Store), cfg)
		assert.ErrorContains(t, err, field)
	}
}
