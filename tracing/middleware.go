package tracing

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/signal-spindle/spindle/worker"
)

const (
	scope = "github.com/signal-spindle/spindle/tracing"
	// maxMessageBytes is as much of an error as a signal's history keeps.
	maxMessageBytes = 4 << 10
)

// An Option changes what [Middleware] does.
type Option func(*options)

type options struct{ provider trace.TracerProvider }

// WithTracerProvider makes the spans with provider, and not with the global one.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(o *options) { o.provider = provider }
}

// Middleware runs each spin in a consumer span, a child of the span that submitted
// its signal. It puts the new span in the handler's context and in the spin's
// Traceparent, from which a [worker.Command] gets it as TRACEPARENT.
//
// An error or a panic marks the span as failed. A snooze does not.
func Middleware(opts ...Option) worker.Middleware {
	o := options{provider: otel.GetTracerProvider()}
	for _, set := range opts {
		set(&o)
	}
	tracer := o.provider.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL))

	return func(next worker.Handler) worker.Handler {
		return worker.HandlerFunc(func(ctx context.Context, spin *worker.Spin) error {
			ctx, span := tracer.Start(withParent(ctx, spin.Traceparent), "process "+spin.Queue,
				trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(attributesOf(spin)...))
			defer func() {
				if panicked := recover(); panicked != nil {
					recordFailure(span, "panic", fmt.Sprint("panic: ", panicked), semconv.ExceptionStacktrace(string(debug.Stack())))
					defer panic(panicked) // the pool decides what becomes of the signal
				}
				span.End()
			}()
			spin.Traceparent = cmp.Or(Traceparent(ctx), spin.Traceparent)

			err := next.Handle(ctx, spin)
			recordResult(span, err)
			return err
		})
	}
}

// attributesOf leaves out the payload and the labels, which may be private.
func attributesOf(spin *worker.Spin) []attribute.KeyValue {
	attributes := []attribute.KeyValue{
		semconv.MessagingSystemKey.String("spindle"),
		semconv.MessagingOperationTypeProcess,
		semconv.MessagingOperationName("process"),
		semconv.MessagingDestinationName(spin.Queue),
		semconv.MessagingMessageID(spin.ID),
		semconv.MessagingMessageBodySize(len(spin.Payload)),
		semconv.MessagingClientID(spin.ClaimedBy),
		attribute.Int("spindle.attempt", spin.Attempt),
		attribute.Int64("spindle.fence", spin.Fence),
	}
	if spin.Kind != "" {
		attributes = append(attributes, attribute.String("spindle.kind", spin.Kind))
	}
	return attributes
}

func recordResult(span trace.Span, err error) {
	if delay, ok := worker.SnoozeDelay(err); ok {
		span.SetAttributes(attribute.Stringer("spindle.snooze", delay))
	} else if err != nil {
		// fmt survives an Error method that panics, as that of a nil pointer may.
		recordFailure(span, errorType(err), fmt.Sprint(err))
	}
}

// errorType says how err steers its signal.
func errorType(err error) string {
	switch {
	case worker.IsNotStarted(err):
		return "not_started"
	case worker.IsUncertain(err):
		return "uncertain"
	case worker.IsPermanent(err):
		return "permanent"
	}
	return "error"
}

func recordFailure(span trace.Span, errorType, message string, more ...attribute.KeyValue) {
	// An error may quote a command's output, and OTLP loses a whole batch over one byte that is not UTF-8.
	message = strings.ToValidUTF8(message[:min(len(message), maxMessageBytes)], "\uFFFD")
	span.SetStatus(codes.Error, message)
	span.SetAttributes(semconv.ErrorTypeKey.String(errorType))
	span.AddEvent(semconv.ExceptionEventName, trace.WithAttributes(append(more, semconv.ExceptionMessage(message))...))
}
