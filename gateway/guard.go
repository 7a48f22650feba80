package gateway

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/signal-spindle/spindle/gateway/internal/auth"
	"github.com/signal-spindle/spindle/internal/seq"
)

// An access says who may use a route. The zero value admits nobody.
type access struct {
	// roles has those of which one is needed.
	roles []auth.Role
	// everyQueue keeps out a token that is held to some queues.
	everyQueue bool
}

var (
	readers    = access{roles: []auth.Role{auth.Read}}
	submitters = access{roles: []auth.Role{auth.Submit}}
	workers    = access{roles: []auth.Role{auth.Work}}
	operators  = access{roles: []auth.Role{auth.Operate}}

	readersAndWorkers = access{roles: []auth.Role{auth.Read, auth.Work}}
	readersOfAll      = access{roles: readers.roles, everyQueue: true}
	anyToken          = access{roles: []auth.Role{auth.Read, auth.Submit, auth.Work, auth.Operate}}
)

func (a access) String() string {
	return "the role " + strings.Join(seq.Map(a.roles, func(r auth.Role) string { return string(r) }), " or ")
}

// authorize returns the principal of a request, or the problem with it.
func (s *server) authorize(r *http.Request, needs access) (auth.Principal, error) {
	principal, ok := s.auth.Header(r.Header)
	_, _, basic := r.BasicAuth()
	switch {
	case !ok:
		return principal, codeUnauthorized.problem(`send a token as "Authorization: Bearer TOKEN", or as a Basic password`)
	case basic && s.origins.Check(r) != nil: // a browser that has learned the password adds it to any page's request
		return principal, errCrossOrigin
	case !slices.ContainsFunc(needs.roles, principal.May):
		return principal, codeForbidden.problem("this route needs %v, which the token %q lacks", needs, principal.Name)
	case needs.everyQueue && principal.Scope != nil:
		return principal, codeForbidden.problem("this route tells of every queue, and the token %q is held to some", principal.Name)
	}
	return principal, nil
}

// reauthorize is for a call that has waited, since its token may have been removed or changed meanwhile.
func (s *server) reauthorize(c *call) (err error) {
	c.principal, err = s.authorize(c.r, c.needs)
	return err
}

// authorized serves only the requests that have access.
func (s *server) authorized(needs access, next func(http.ResponseWriter, *http.Request, auth.Principal)) http.Handler {
	return s.localUnlessToken(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		principal, err := s.authorize(r, needs)
		if err != nil {
			problemOf(err).write(w)
			return
		}
		next(w, r, principal)
	}))
}

// guard is authorized for a handler that treats all those alike.
func (s *server) guard(needs access, next http.Handler) http.Handler {
	return s.authorized(needs, func(w http.ResponseWriter, r *http.Request, _ auth.Principal) { next.ServeHTTP(w, r) })
}

var errCrossOrigin = codeCrossOrigin.problem("a web page of another origin may not use the gateway")

// newOrigins trusts the public URL's, since a proxy may have replaced the Host with which an Origin is compared.
func newOrigins(public *url.URL) *http.CrossOriginProtection {
	origins := http.NewCrossOriginProtection()
	if public.Host != "" {
		_ = origins.AddTrustedOrigin(public.Scheme + "://" + public.Host) // parsePublicURL has checked both
	}
	return origins
}

// localUnlessToken keeps web pages out of a gateway that has no token, and so trusts
// its whole machine. A page can post across origins, or point its own name at
// loopback and so count as the same origin.
func (s *server) localUnlessToken(next http.Handler) http.Handler {
	if s.auth.TokenRequired() {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case s.mounted && !fromThisMachine(r):
			codeForeignHost.problem("without a token, the gateway answers only connections over loopback").write(w)
		case !isLoopback((&url.URL{Host: r.Host}).Hostname()):
			codeForeignHost.problem("without a token, the gateway answers only to localhost or a loopback address, not to the Host %.80q", r.Host).write(w)
		case s.origins.Check(r) != nil:
			errCrossOrigin.write(w)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// fromThisMachine looks at both ends of the connection, because middleware may have
// replaced RemoteAddr with what a header claims.
func fromThisMachine(r *http.Request) bool {
	switch local := r.Context().Value(http.LocalAddrContextKey).(type) {
	case *net.UnixAddr:
		return true
	case *net.TCPAddr:
		if !local.IP.IsLoopback() {
			return false
		}
	}
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	return peer.Addr().IsLoopback()
}
