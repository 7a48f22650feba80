// Package console is the operator's view of a store: pages rendered on the
// server, which need their one script only to refresh themselves.
//
// Stored text is untrusted. It reaches a page only through html/template, under
// a Content-Security-Policy that would not run it even if it got through.
package console

import (
	"context"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/signal-spindle/spindle/gateway/internal/auth"
	"github.com/signal-spindle/spindle/store"
)

const (
	// pageTimeout and actionTimeout leave time to answer within the gateway's own deadline.
	pageTimeout, actionTimeout = 10 * time.Second, 25 * time.Second
	maxFormBytes               = 64 << 10
	// maxActionBytes has room for the signals that a dry run counted.
	maxActionBytes = maxFormBytes + 48*maxSelected
)

// Config is what the console takes from the server that hosts it. Only Logger may be zero.
type Config struct {
	// Auth says who is served. If it needs no token, the host must check each request's Host.
	Auth *auth.Authenticator
	// ReclaimAlert is the reclaim rate above which the alert is on.
	ReclaimAlert float64
	// Timing tells a late worker from a silent one.
	Timing store.Timing

	// Admit gives a request its turn at the store, or says why it has none.
	Admit func(*http.Request) (leave func(), err error)
	// Report gets the result of each use of the store.
	Report func(error)
	Logger zerolog.Logger
}

// A Console serves the pages of one store. What it keeps is only a cache, so any
// number may serve one database.
type Console struct {
	store     *store.Store
	cfg       Config
	templates map[string]*template.Template
	origins   http.CrossOriginProtection

	stats     cache[store.Stats]
	losses    cache[losses]
	awaited   cache[[]store.ApprovalStats]
	limited   cache[[]store.QueueLimits]
	scheduled cache[[]store.ScheduleStatus]
	skew      atomic.Int64 // how far the database's clock is ahead of ours
}

// New starts nothing.
func New(st *store.Store, cfg Config) *Console {
	c := &Console{store: st, cfg: cfg}
	c.templates = parseTemplates(c.funcs())
	c.stats.load, c.losses.load = c.loadStats, c.loadLosses
	c.awaited.load, c.limited.load, c.scheduled.load = st.Approvals, st.AllLimits, c.loadSchedules
	return c
}

// dropCaches makes the page that follows an action show what it did.
func (c *Console) dropCaches() {
	c.stats.drop()
	c.losses.drop()
	c.awaited.drop()
	c.limited.drop()
	c.scheduled.drop()
}

// Routes returns a handler for each pattern of an [http.ServeMux].
func (c *Console) Routes() map[string]http.Handler {
	page := func(h handler) http.Handler { return c.serve(c.private(c.admitted(pageTimeout, h))) }
	action := func(h handler) http.Handler { return c.serve(c.private(c.admitted(actionTimeout, h))) }
	routes := map[string]http.Handler{
		"GET /{$}":               page(c.overview),
		"GET /workers":           page(c.workers),
		"GET /signals":           page(c.signals),
		"GET /signals/{id}":      page(c.signal),
		"GET /review":            page(c.review),
		"GET /approvals":         page(c.approvals),
		"GET /limits":            page(c.limits),
		"GET /schedules":         page(c.schedules),
		"POST /schedules/pause":  action(c.onSchedule(c.pauseSchedule)),
		"POST /schedules/resume": action(c.onSchedule(c.resumeSchedule)),
		"POST /schedules/run":    action(c.onSchedule(c.runSchedule)),
		"GET /sign-in":           c.serve(c.signInForm),
		"POST /sign-in":          c.serve(c.signIn),
		"POST /sign-out":         c.serve(c.private(c.signOut)),
		"GET /assets/{name}":     c.serve(asset),
	}
	for path, pick := range rawParts {
		routes["GET /signals/{id}/"+path] = page(c.raw(pick))
	}
	for _, v := range signalVerbs {
		routes["POST "+v.Path()] = action(c.onSignals(v))
	}
	for _, v := range queueVerbs {
		routes["POST "+v.Path()] = action(c.onQueues(v))
	}
	return routes
}

// NotFound answers a browser that asked for any other path.
func (c *Console) NotFound() http.Handler {
	return c.serve(c.private(func(http.ResponseWriter, *http.Request) error { return errNoPage }))
}

// A handler that returns an error has written nothing.
type handler func(http.ResponseWriter, *http.Request) error

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// serve wraps a handler in what all routes share: headers, the form and the error page.
func (c *Console) serve(next handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-store")
		// Not no-referrer: under it, browsers post with an Origin of null.
		header.Set("Referrer-Policy", "same-origin")

		err := c.readForm(w, r)
		if err == nil {
			err = next(w, r)
		}
		if err != nil {
			c.showError(w, r, err)
		}
	})
}

func (c *Console) readForm(w http.ResponseWriter, r *http.Request) error {
	if c.origins.Check(r) != nil {
		return &failure{http.StatusForbidden, "Refused", "This request came from another site, so nothing was changed."}
	}
	limit := int64(maxFormBytes)
	if c.allows(r) {
		limit = maxActionBytes
	}
	r.Body = http.MaxBytesReader(w, r.Body, limit)
	// ParseForm would refuse a semicolon, which the API takes as text.
	r.URL.RawQuery = strings.ReplaceAll(r.URL.RawQuery, ";", "%3B")
	if err := r.ParseForm(); err != nil {
		return invalid("the request", "is malformed: %v", err)
	}
	return nil
}

// admitted bounds how many requests use the store, and for how long.
func (c *Console) admitted(timeout time.Duration, next handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		leave, err := c.cfg.Admit(r)
		if err != nil {
			return &failure{http.StatusServiceUnavailable, "The gateway is busy", sentence(err.Error())}
		}
		defer leave()
		ctx, cancel := context.WithTimeout(r.Context(), timeout)
		defer cancel()

		err = next(w, r.WithContext(ctx))
		if r.Context().Err() == nil && (err == nil || failureOf(err) == errStorage) {
			c.cfg.Report(err)
		}
		return err
	}
}

// A failure is an error, worded for its page.
type failure struct {
	status        int
	Title, Detail string
}

func (f *failure) Error() string { return f.Detail }

var (
	errNoPage     = &failure{http.StatusNotFound, "No such page", "The console has nothing at this address."}
	errNoSignal   = &failure{http.StatusNotFound, "No such signal", "Its id may be mistyped, or it finished and has since expired."}
	errNoSchedule = &failure{http.StatusNotFound, "No such schedule", "Its name may be mistyped, or it has been removed."}
	// The driver's own words name hosts, so they go only to the log.
	errStorage = &failure{http.StatusServiceUnavailable, "The database is not answering",
		"It is away, or needed too long for this request. The gateway's log has the cause."}
)

func failureOf(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	if refused, ok := errors.AsType[*store.InvalidError](err); ok {
		return &failure{http.StatusBadRequest, "That cannot be done", sentence(refused.Error())}
	}
	switch {
	case errors.Is(err, store.ErrNoSchedule):
		return errNoSchedule
	case errors.Is(err, store.ErrNotFound):
		return errNoSignal
	case errors.Is(err, store.ErrTooMany):
		return errTooMany
	}
	return errStorage
}

func (c *Console) showError(w http.ResponseWriter, r *http.Request, err error) {
	f := failureOf(err)
	passing := f.status == http.StatusServiceUnavailable
	if passing {
		w.Header().Set("Retry-After", "5")
	}
	show(c, w, r, frame{template: "error", status: f.status, Title: f.Title, Live: passing && r.Method == http.MethodGet}, f)
}

func invalid(field, format string, args ...any) error {
	return &store.InvalidError{Field: field, Reason: fmt.Sprintf(format, args...)}
}

// now is the database's time, which all stored times come from.
func (c *Console) now() time.Time { return time.Now().Add(time.Duration(c.skew.Load())) }

func (c *Console) loadStats(ctx context.Context) (store.Stats, error) {
	stats, err := c.store.Stats(ctx)
	if err == nil {
		c.skew.Store(int64(time.Until(stats.At)))
	}
	return stats, err
}
