// Package console is the operator's view of a store: pages rendered on the
// server, which need their scripts only to refresh themselves and to keep the reader's place.
//
// Stored text is untrusted. It reaches a page only through html/template, under
// a Content-Security-Policy that would not run it even if it got through.
package console

import (
	"html/template"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/signal-spindle/spindle/gateway/internal/auth"
	"github.com/signal-spindle/spindle/store"
)

// Config is what the console takes from the server that hosts it. Only Standards and Logger may be zero.
type Config struct {
	// Auth says who is served. If it needs no token, the host must check each request's Host.
	Auth *auth.Authenticator
	// Public is where browsers find the console, as far as that is known. Its path has no final slash.
	// The host takes that path off each request, and the console puts it on each address that it gives out.
	Public *url.URL
	// Origins refuses the forms of other sites.
	Origins *http.CrossOriginProtection
	// Standards judge health until a distributor has recorded its own.
	Standards store.Standards

	// Admit gives a request its turn at the store, or says why it has none.
	Admit func(*http.Request) (leave func(), err error)
	// Report gets the result of each use of the store.
	Report func(error)
	Logger zerolog.Logger
}

// A Console serves the pages of one store. What it keeps is only a cache, so any
// number may serve one database.
type Console struct {
	cfg Config
	// store knows every queue, so it is only for sessions and the shared readings. Pages use their visit's view.
	store                      *store.Store
	readerPages, operatorPages map[string]*template.Template
	repeats                    repeats

	shared    readings
	standards atomic.Pointer[store.Standards] // those of the latest stats
	skew      atomic.Int64                    // how far the database's clock is ahead of ours
	troubleAt atomic.Pointer[time.Time]       // when the database last failed, or was slow
}

// New starts nothing. With a nil store it can only say that there is none, and Admit must refuse every request.
func New(st *store.Store, cfg Config) *Console {
	c := &Console{store: st, cfg: cfg}
	c.readerPages, c.operatorPages = parseTemplates(c.funcs(false)), parseTemplates(c.funcs(true))
	c.shared.stats.load, c.shared.schedules.load = c.loadStats, c.loadSchedules
	c.shared.approvals.load, c.shared.limits.load = st.Approvals, st.AllLimits
	return c
}

// now is the database's time, which all stored times come from.
func (c *Console) now() time.Time { return time.Now().Add(time.Duration(c.skew.Load())) }
