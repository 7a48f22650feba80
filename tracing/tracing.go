// Package tracing continues a producer's OpenTelemetry trace in the handler.
// Give the producer's store [Traceparent], and the worker [Middleware]:
//
//	st, err := store.Open(ctx, store.Config{URI: uri, Traceparent: tracing.Traceparent})
//
//	mux := worker.NewMux()
//	mux.Use(tracing.Middleware())
//
// No other package of Spindle's imports OpenTelemetry, so a program that does not
// import this one does not link it.
package tracing

import (
	"context"

	"go.opentelemetry.io/otel/propagation"
)

// The stored form is W3C's, whichever propagator the program uses for its own requests.
var w3c propagation.TraceContext

const header = "traceparent"

// Traceparent returns the W3C trace context of the span in ctx, or "" if there is none.
func Traceparent(ctx context.Context) string {
	carrier := propagation.MapCarrier{}
	w3c.Inject(ctx, carrier)
	return carrier[header]
}

// withParent returns ctx as it is if traceparent is empty.
func withParent(ctx context.Context, traceparent string) context.Context {
	return w3c.Extract(ctx, propagation.MapCarrier{header: traceparent})
}
