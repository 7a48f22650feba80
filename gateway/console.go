package gateway

import (
	"net/http"
	"strings"
	"sync"

	"github.com/signal-spindle/spindle/gateway/internal/console"
	"github.com/signal-spindle/spindle/store"
)

// mountConsole adds the pages for people. Any other path outside the API gets a
// page if a browser asks for it, and goes to unknown if not.
func (s *server) mountConsole(mux *http.ServeMux, unknown http.Handler) {
	// Until there is a store, a console without one answers. Admit keeps it from the pages that need one.
	pages := s.newConsole(nil, func(*http.Request) (func(), error) { return nil, errNotOpen })
	routes := sync.OnceValue(func() map[string]http.Handler { return s.newConsole(s.store, s.admitToConsole).Routes() })
	// With a token, the console asks for it with a form of its own.
	for pattern, storeless := range pages.Routes() {
		mux.Handle(pattern, s.timed(strings.TrimSuffix(pattern, "{$}"), s.localUnlessToken(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if s.awaitStore(r.Context()) != nil {
				storeless.ServeHTTP(w, r)
			} else {
				routes()[pattern].ServeHTTP(w, r)
			}
		}))))
	}
	notFound := s.timed("other", s.localUnlessToken(pages.NotFound()))
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && strings.Contains(r.Header.Get("Accept"), "text/html") {
			notFound.ServeHTTP(w, r)
		} else {
			unknown.ServeHTTP(w, r)
		}
	})
}

func (s *server) newConsole(st *store.Store, admit func(*http.Request) (leave func(), err error)) *console.Console {
	return console.New(st, console.Config{
		Auth: s.auth, Public: s.public, Origins: s.origins, Standards: s.cfg.standards(),
		Admit: admit, Report: s.storage.Report, Logger: s.cfg.Logger,
	})
}

func (s *server) admitToConsole(r *http.Request) (leave func(), err error) {
	class := s.pages
	if r.Method == http.MethodPost || strings.HasPrefix(r.Pattern, "GET /confirm/") {
		class = s.forms
	}
	payer, room := s.roomForPage(r.Pattern)
	err = admit(r.Context(), class.slots, 1, class.name)
	if err == nil && room > 0 {
		err = admitWithin(r.Context(), memoryWait, payer.memory, room, "large "+payer.name)
		if err != nil {
			class.slots.Release(1)
		}
	}
	if err != nil {
		if r.Context().Err() == nil {
			s.overload.Report(err)
		}
		return nil, err
	}
	return func() {
		payer.memory.Release(room)
		class.slots.Release(1)
	}, nil
}

// roomForPage says how much memory a page reserves. It takes that from the API's routes that read the same.
func (s *server) roomForPage(pattern string) (payer *class, room int64) {
	switch {
	case pattern == "GET /signals", pattern == "GET /review", pattern == "GET /approvals":
		return s.listings, pageRoom
	case pattern == "GET /search", strings.HasPrefix(pattern, "GET /signals/{id}"):
		return s.actions, signalRoom
	}
	return s.pages, 0
}
