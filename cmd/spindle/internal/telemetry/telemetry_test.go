package telemetry

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/trace/noop"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/tracing"
	"github.com/signal-spindle/spindle/worker"
)

// setEnv replaces the OTEL_* variables with pairs of the form NAME=VALUE.
func setEnv(t *testing.T, pairs ...string) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	otel.SetTracerProvider(noop.NewTracerProvider())
}

// collector answers every export with status, and passes on what it got.
func collector(t *testing.T, status int) (url string, got <-chan *otlp.TracesData) {
	batches := make(chan *otlp.TracesData, 10)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var batch otlp.TracesData
		assert.NoError(t, proto.Unmarshal(body, &batch))
		assert.Equal(t, "/v1/traces", r.URL.Path)
		batches <- &batch
		w.WriteHeader(status)
	}))
	t.Cleanup(server.Close)
	return server.URL, batches
}

// failOneSpin does what a worker would from its start to its exit, and returns its log.
func failOneSpin(t *testing.T) string {
	var log bytes.Buffer
	ctx, cancel := context.WithCancel(t.Context())
	stop, err := Start(ctx, "spindle-worker", zerolog.New(zerolog.SyncWriter(&log)))
	require.NoError(t, err)
	handler := tracing.Middleware()(worker.HandlerFunc(func(context.Context, *worker.Spin) error { return errors.New("caf\xe9") }))
	require.Error(t, handler.Handle(ctx, &worker.Spin{Signal: store.Signal{Queue: "shop"}}))
	cancel()
	stop()
	return log.String()
}

func TestSpansReachTheCollectorBeforeExit(t *testing.T) {
	url, got := collector(t, http.StatusOK)
	for service, env := range map[string][]string{
		"spindle-worker": {"OTEL_EXPORTER_OTLP_ENDPOINT=" + url},
		"billing":        {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=" + url + "/v1/traces", "OTEL_SERVICE_NAME=billing", "OTEL_TRACES_EXPORTER=console, OTLP"},
	} {
		setEnv(t, env...)
		require.Empty(t, failOneSpin(t))
		require.Len(t, got, 1)
		spans := (<-got).ResourceSpans[0]
		require.Contains(t, spans.Resource.String(), `"`+service+`"`)
		require.Equal(t, "process shop", spans.ScopeSpans[0].Spans[0].Name)
		require.Equal(t, "caf\uFFFD", spans.ScopeSpans[0].Spans[0].Status.Message)
	}
}

func TestACollectorsRefusalIsLogged(t *testing.T) {
	url, _ := collector(t, http.StatusUnauthorized)
	setEnv(t, "OTEL_EXPORTER_OTLP_ENDPOINT="+url)
	require.Contains(t, failOneSpin(t), "401")
}

func TestAMalformedHeaderIsReportedWithoutItsValue(t *testing.T) {
	url, got := collector(t, http.StatusOK)
	for _, header := range []string{"Authorization: Bearer hunter2", "Authorization: Basic hunter2==", "api-key=hunter%2"} {
		setEnv(t, "OTEL_EXPORTER_OTLP_ENDPOINT="+url, "OTEL_EXPORTER_OTLP_HEADERS="+header)
		log := failOneSpin(t)
		assert.Regexp(t, "OpenTelemetry cannot (parse|escape) header", log)
		assert.NotContains(t, log, "hunter")
		assert.NotContains(t, log, "%2")
		<-got
	}
}

func TestNothingIsExportedUnlessAskedFor(t *testing.T) {
	url, got := collector(t, http.StatusOK)
	endpoint := "OTEL_EXPORTER_OTLP_ENDPOINT=" + url
	for _, c := range []struct {
		env     []string
		warning string
	}{
		{nil, ""},
		{[]string{"OTEL_SERVICE_NAME=billing"}, ""},
		{[]string{endpoint, "OTEL_SDK_DISABLED=TRUE"}, ""},
		{[]string{endpoint, "OTEL_TRACES_EXPORTER=none"}, ""},
		{[]string{endpoint, "OTEL_TRACES_EXPORTER=zipkin"}, "OTEL_TRACES_EXPORTER must be otlp"},
		{[]string{endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL=grpc"}, "OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf"},
		{[]string{"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=" + strings.TrimPrefix(url, "http://")}, "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT must be a URL"},
	} {
		setEnv(t, c.env...)
		wanted, _ := exportWanted()
		require.False(t, wanted, c.env)

		log := failOneSpin(t)
		require.IsType(t, noop.TracerProvider{}, otel.GetTracerProvider())
		require.Contains(t, log, c.warning)
		require.Equal(t, c.warning == "", log == "", log)
	}
	require.Empty(t, got)
}
