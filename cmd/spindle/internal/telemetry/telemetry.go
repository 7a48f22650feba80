// Package telemetry exports the binary's spans, if the OTEL_* variables ask for that.
package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/internal/seq"
)

// flushTimeout is how long a collector that is away can hold up the process's exit.
const flushTimeout = 5 * time.Second

// Start sets the global tracer provider to one that sends spans by OTLP over HTTP.
// Unless the environment names an endpoint or that exporter, it does nothing. stop
// sends the spans that remain. The exporter's troubles go to log.
//
// A setting that it cannot follow is a warning and no error, because the variables
// may be meant for a worker's commands, which inherit them.
func Start(ctx context.Context, service string, log zerolog.Logger) (stop func(), err error) {
	wanted, err := exportWanted()
	if err != nil {
		log.Warn().Err(err).Msg("no spans will be exported")
	}
	if !wanted {
		return func() {}, nil
	}
	trouble := &pace.Trouble{Log: log, Doing: "export spans"}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(trouble.Report))
	otel.SetLogger(logr.New(sdkLog{log}))

	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return nil, fmt.Errorf("set up the OTLP exporter: %w", err)
	}
	// The environment comes last, so that OTEL_SERVICE_NAME wins.
	origin, err := resource.New(ctx, resource.WithTelemetrySDK(), resource.WithAttributes(semconv.ServiceName(service)), resource.WithFromEnv())
	if err != nil {
		log.Warn().Err(err).Msg("a part of OTEL_RESOURCE_ATTRIBUTES is left out")
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(origin))
	otel.SetTracerProvider(provider)

	return func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			log.Warn().Err(err).Msg("the last spans were not exported")
		}
	}, nil
}

// exportWanted reads the variables that the Go SDK leaves to the program.
func exportWanted() (bool, error) {
	exporter := strings.ToLower(variable("OTEL_TRACES_EXPORTER"))
	endpointName, endpoint := otlpSetting("ENDPOINT")
	protocolName, protocol := otlpSetting("PROTOCOL")
	switch {
	case strings.EqualFold(variable("OTEL_SDK_DISABLED"), "true"), exporter == "none", exporter == "" && endpoint == "":
		return false, nil
	case !slices.Contains(seq.Map(strings.Split(cmp.Or(exporter, "otlp"), ","), strings.TrimSpace), "otlp"):
		return false, fmt.Errorf("OTEL_TRACES_EXPORTER must be otlp or none, not %.40q", exporter)
	case protocol != "" && !strings.EqualFold(protocol, "http/protobuf"):
		return false, fmt.Errorf("%s must be http/protobuf, which collectors take on port 4318, not %.40q", protocolName, protocol)
	case endpoint != "" && !isHTTP(endpoint): // the exporter would fall back on its default address
		return false, fmt.Errorf("%s must be a URL, such as http://collector:4318", endpointName)
	}
	return true, nil
}

// otlpSetting returns the variable for traces if that is set, and else the one for all telemetry.
func otlpSetting(suffix string) (name, value string) {
	name = "OTEL_EXPORTER_OTLP_TRACES_" + suffix
	if variable(name) == "" {
		name = "OTEL_EXPORTER_OTLP_" + suffix
	}
	return name, variable(name)
}

func variable(name string) string { return strings.TrimSpace(os.Getenv(name)) }

func isHTTP(endpoint string) bool {
	u, err := url.Parse(endpoint)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != ""
}
