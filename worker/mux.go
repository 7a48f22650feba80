package worker

// A Middleware wraps a handler, as for tracing or recording.
type Middleware func(Handler) Handler
