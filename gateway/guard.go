package gateway

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"

	"github.com/signal-spindle/spindle/gateway/internal/auth"
)

// authenticated serves only requests that come from a principal.
func (s *server) authenticated(next func(http.ResponseWriter, *http.Request, auth.Principal)) http.Handler {
	return s.localUnlessToken(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		principal, ok := s.auth.Header(r.Header)
		if !ok {
			codeUnauthorized.problem(`send the gateway's token as "Authorization: Bearer TOKEN"`).write(w)
			return
		}
		next(w, r, principal)
	}))
}

// guard is authenticated for a handler that treats every principal alike.
func (s *server) guard(next http.Handler) http.Handler {
	return s.authenticated(func(w http.ResponseWriter, r *http.Request, _ auth.Principal) { next.ServeHTTP(w, r) })
}

// localUnlessToken keeps web pages out of a gateway that has no token, and so trusts
// its whole machine. A page can post across origins, or point its own name at
// loopback and so count as the same origin.
func (s *server) localUnlessToken(next http.Handler) http.Handler {
	if s.auth.TokenRequired() {
		return next
	}
	origins := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case s.mounted && !fromThisMachine(r):
			codeForeignHost.problem("without a token, the gateway answers only connections over loopback").write(w)
		case !isLoopback((&url.URL{Host: r.Host}).Hostname()):
			codeForeignHost.problem("without a token, the gateway answers only to localhost or a loopback address, not to the Host %.80q", r.Host).write(w)
		case origins.Check(r) != nil:
			codeCrossOrigin.problem("a web page of another origin may not use the gateway").write(w)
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
