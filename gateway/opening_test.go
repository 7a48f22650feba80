package gateway

import (
	"context"
	"errors"
	"net"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
)

func TestAGatewayAnswersBeforeItHasItsStore(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	r.url = "http://" + listener.Addr().String()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	stores, served := make(chan *store.Store, 1), make(chan error, 1)
	go func() {
		served <- OpenAndServe(ctx, listener, Config{Token: "secret"}, func(context.Context) (*store.Store, error) { return <-stores, nil })
	}()

	require.Equal(t, 200, r.do(http.MethodGet, "/healthz", nil).status)
	r.post("/signals", `{}`).refused(401, codeUnauthorized)
	r.post("/signals", `{}`, "Authorization", "Bearer secret").refused(503, codeStorage)
	stores <- r.store
	as[result](r.post("/signals", `{}`, "Authorization", "Bearer secret"), 201)
	r.client.CloseIdleConnections()
	stop()
	require.NoError(t, <-served)
}

func TestAGatewayEndsIfItsStoreCannotBeOpened(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	refusal := errors.New("wrong password")
	require.ErrorIs(t, OpenAndServe(t.Context(), listener, Config{}, func(context.Context) (*store.Store, error) { return nil, refusal }), refusal)
}
