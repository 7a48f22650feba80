package gateway

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
)

// mount moves the rig to a server of a user's, which has the gateway under a prefix.
func (r *rig) mount(handler http.Handler, timeout time.Duration) *httptest.Server {
	mux := http.NewServeMux()
	mux.Handle("/spindle/", http.StripPrefix("/spindle", handler))
	own := httptest.NewUnstartedServer(mux)
	own.Config.ReadTimeout, own.Config.WriteTimeout = timeout, timeout
	own.Start()
	r.t.Cleanup(own.Close)
	r.url = own.URL + "/spindle"
	return own
}

func TestAMountedGatewayServesTheAPIUntilShutdown(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	own := r.mount(r.Handler(ctx), time.Second)

	id := r.add(`{"delay":"1500ms"}`)
	require.Equal(t, id, r.take("").Signal.ID, "a long poll outlasts the server's timeouts")
	require.Equal(t, store.Processing, as[store.Signal](r.get("/signals/"+id+"?wait=1500ms"), 200).Phase, "and so does a wait")
	r.get("/nothing").refused(404, codeNoRoute)

	polled := make(chan response)
	go func() { polled <- r.post("/claims", `{"worker":"late","wait":"10m"}`) }()
	require.Eventually(t, func() bool {
		stats, _ := r.store.Stats(t.Context())
		return len(stats.Workers) == 2
	}, patience, glance)
	cancel()
	require.Empty(t, as[grants](<-polled, 200).Claims)
	require.NoError(t, own.Config.Shutdown(r.patiently()))
}

func TestAClaimIsDeliveredThroughAWriterThatCannotFlush(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	r.mount(http.TimeoutHandler(r.Handler(t.Context()), patience, ""), 0)
	r.add(`{}`)
	as[ending](r.under(r.begin(), "complete"), 200)
}

func TestAMountedGatewayWithoutATokenServesOnlyItsMachine(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	guarded, err := New(r.store, Config{Token: "secret"})
	require.NoError(t, err)
	loopback, public := &net.TCPAddr{IP: net.IPv6loopback}, &net.TCPAddr{IP: net.IPv4(192, 0, 2, 7)}
	for _, c := range []struct {
		gateway    *Gateway
		peer, path string
		local      net.Addr
		status     int
	}{
		{r.Gateway, "[::1]:1", "/api/v1/stats", loopback, 200},
		{r.Gateway, "@", "/api/v1/stats", &net.UnixAddr{}, 200},
		{r.Gateway, "192.0.2.1:1", "/api/v1/stats", public, 403},
		{r.Gateway, "192.0.2.1:1", "/", public, 403},
		{r.Gateway, "192.0.2.1", "/api/v1/stats", loopback, 403}, // as middleware took it from a proxy
		{r.Gateway, "127.0.0.1:1", "/api/v1/stats", public, 403}, // and from a liar
		{r.Gateway, "192.0.2.1:1", "/healthz", public, 200},
		{guarded, "192.0.2.1:1", "/api/v1/stats", public, 200},
	} {
		req := httptest.NewRequestWithContext(context.WithValue(t.Context(), http.LocalAddrContextKey, c.local), http.MethodGet, "http://localhost"+c.path, nil)
		req.RemoteAddr = c.peer
		req.Header.Set("Authorization", "Bearer secret")
		got := httptest.NewRecorder()
		c.gateway.Handler(t.Context()).ServeHTTP(got, req)
		require.Equal(t, c.status, got.Code, "%s from %s", c.path, c.peer)
	}
}

func TestSlogTakesThePlaceOfLogger(t *testing.T) {
	t.Parallel()
	var log bytes.Buffer
	g, err := New(start(t, Config{}).store, Config{Slog: slog.New(slog.NewTextHandler(&log, nil))})
	require.NoError(t, err)
	g.Handler(t.Context()).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, apiRoot+"/signals/prometheus", strings.NewReader("{}")))
	require.Contains(t, log.String(), `level=WARN msg="refused a message for an adapter"`)
}
