package telemetry

import (
	"github.com/go-logr/logr"
	"github.com/rs/zerolog"
)

// sdkLog takes the place of the SDK's own log, which quotes a setting that it cannot
// read, though that may be a header with a collector's key. It keeps only what failed.
type sdkLog struct{ log zerolog.Logger }

func (l sdkLog) Error(_ error, doing string, _ ...any) {
	l.log.Warn().Msgf("OpenTelemetry cannot %s: check the OTEL_* variables", doing)
}

func (sdkLog) Init(logr.RuntimeInfo)            {}
func (sdkLog) Enabled(int) bool                 { return false }
func (sdkLog) Info(int, string, ...any)         {}
func (l sdkLog) WithValues(...any) logr.LogSink { return l }
func (l sdkLog) WithName(string) logr.LogSink   { return l }
