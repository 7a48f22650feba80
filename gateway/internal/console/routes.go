package console

import (
	"net/http"

	"github.com/signal-spindle/spindle/gateway/internal/auth"
)

// A route is a page or the target of a form. It is served only if it names a role, or is open.
type route struct {
	// pattern is one of an [http.ServeMux].
	pattern string
	role    auth.Role
	// open says that it needs no token.
	open   bool
	handle handler
}

// A handler that returns an error has written nothing.
type handler func(*visit) error

func routes() []route {
	page := func(path string, h handler) route {
		return route{pattern: "GET " + path, role: auth.Read, handle: admitted(pageTimeout, h)}
	}
	question := func(path string, h handler) route {
		return route{pattern: "GET " + confirmPath(path), role: auth.Operate, handle: admitted(actionTimeout, h)}
	}
	form := func(path string, act action) route {
		return route{pattern: "POST " + path, role: auth.Operate, handle: once(act)}
	}
	all := []route{
		page("/{$}", (*visit).overview),
		page("/workers", (*visit).workers),
		page("/search", (*visit).search),
		page("/signals", (*visit).signals),
		page("/signals/{id}", (*visit).signal),
		page("/review", (*visit).review),
		page("/approvals", (*visit).approvals),
		page("/limits", (*visit).limits),
		page("/schedules", (*visit).schedules),
		page("/audit", (*visit).audit),
		{pattern: "GET /sign-in", open: true, handle: (*visit).signInForm},
		{pattern: "POST /sign-in", open: true, handle: (*visit).signIn},
		{pattern: "POST /sign-out", role: auth.Read, handle: (*visit).signOut},
		{pattern: "GET /assets/{name}", open: true, handle: (*visit).asset},
	}
	for path, pick := range rawParts {
		all = append(all, page("/signals/{id}/"+path, pick.send))
	}
	for _, v := range signalVerbs {
		all = append(all, form(v.Path(), v.onSignals), question(v.Path(), v.askAboutSignals))
	}
	for _, v := range queueVerbs {
		all = append(all, form(v.Path(), v.onQueues), question(v.Path(), v.askAboutQueues))
	}
	for _, v := range scheduleVerbs {
		all = append(all, form(v.path, v.onSchedule))
	}
	return all
}

// Routes returns a handler for each pattern of an [http.ServeMux].
func (c *Console) Routes() map[string]http.Handler {
	handlers := map[string]http.Handler{}
	for _, rt := range routes() {
		handlers[rt.pattern] = c.serve(rt)
	}
	return handlers
}

// NotFound answers a browser that asked for any other path.
func (c *Console) NotFound() http.Handler {
	return c.serve(route{role: auth.Read, handle: func(*visit) error { return errNoPage }})
}
