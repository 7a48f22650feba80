// Package probe answers /healthz and /readyz.
package probe

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"
)

const (
	// A check is a write, and anyone may probe, so its result is kept for a moment.
	freshFor = 500 * time.Millisecond
	patience = 2 * time.Second
)

// A Cause is an error that a probe may show. Any other is left out: probes carry no
// token, and the driver's errors name hosts.
type Cause interface {
	error
	// ProbeCode names it for programs.
	ProbeCode() string
}

// A problem is the answer of a process that is not ready, as RFC 9457 spells it.
type problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Code   string `json:"code"`
	Detail string `json:"detail"`
}

func problemOf(err error) problem {
	p := problem{"Service Unavailable", http.StatusServiceUnavailable, "storage_unavailable", "the database cannot take a majority write"}
	if cause, ok := errors.AsType[Cause](err); ok {
		p.Code, p.Detail = cause.ProbeCode(), cause.Error()
	}
	return p
}

// Register adds GET /healthz and GET /readyz to mux.
func Register(mux *http.ServeMux, check func(context.Context) error) {
	mux.Handle("GET /healthz", Live())
	mux.Handle("GET /readyz", Ready(check))
}

// Live answers 200 for as long as the process serves. It ignores the database,
// whose outage no restart would cure.
func Live() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { sayOK(w) })
}

// Ready answers 200 if check passes within 2 s, and 503 if not. Concurrent
// probes share one call of check, which must return when its context ends.
func Ready(check func(context.Context) error) http.Handler { return &readiness{check: check} }

type readiness struct {
	check func(context.Context) error

	mu     sync.Mutex
	latest *verdict
}

// A verdict's fields may be read once done is closed.
type verdict struct {
	done chan struct{}
	err  error
	at   time.Time
}

func (v *verdict) stale() bool {
	select {
	case <-v.done:
		return time.Since(v.at) >= freshFor
	default:
		return false
	}
}

func (rd *readiness) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v := rd.verdict()
	var err error
	select {
	case <-v.done:
		if v.err == nil {
			sayOK(w)
			return
		}
		err = v.err
	case <-time.After(patience):
	case <-r.Context().Done():
	}
	w.Header().Set("Content-Type", "application/problem+json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(http.StatusServiceUnavailable)
	_ = json.NewEncoder(w).Encode(problemOf(err))
}

// verdict starts a check unless one is fresh or under way. The check belongs to
// no request, so a prober that hangs up does not fail it for the others.
func (rd *readiness) verdict() *verdict {
	rd.mu.Lock()
	defer rd.mu.Unlock()
	if rd.latest == nil || rd.latest.stale() {
		v := &verdict{done: make(chan struct{})}
		rd.latest = v
		go func() {
			defer close(v.done)
			ctx, cancel := context.WithTimeout(context.Background(), patience)
			defer cancel()
			v.err = rd.check(ctx)
			v.at = time.Now()
		}()
	}
	return rd.latest
}

func sayOK(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	_, _ = io.WriteString(w, "ok\n")
}
