package gateway

import (
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strings"
)

// plainPath has only what means the same in a link, a cookie's path and a proxy's rule.
var plainPath = regexp.MustCompile(`^(/[\w.~-]+)*$`)

// parsePublicURL returns an empty URL for an empty text. No error quotes the text, which may have a password.
func parsePublicURL(text string) (*url.URL, error) {
	if text == "" {
		return &url.URL{}, nil
	}
	public, err := url.Parse(text)
	if err != nil || public.Scheme != "http" && public.Scheme != "https" || public.Hostname() == "" {
		return nil, invalid("PublicURL", "must be an http or https URL, such as https://ops.example.com/spindle")
	}
	prefix := strings.TrimRight(public.EscapedPath(), "/")
	switch {
	case public.User != nil || public.RawQuery != "" || public.Fragment != "":
		return nil, invalid("PublicURL", "must have no user, password, query or fragment")
	case !plainPath.MatchString(prefix) || prefix != "" && path.Clean(prefix) != prefix:
		return nil, invalid("PublicURL", "must have a plain path, whose parts are of A-Z a-z 0-9 . _ ~ -")
	}
	// The host is spelled as in a browser's Origin header.
	defaultPort := map[string]string{"http": ":80", "https": ":443"}[public.Scheme]
	return &url.URL{Scheme: public.Scheme, Host: strings.TrimSuffix(strings.ToLower(public.Host), defaultPort), Path: prefix}, nil
}

// underPrefix serves every path both with the public URL's prefix and without it, since proxies do either.
func (s *server) underPrefix(_ *http.ServeMux, next http.Handler) http.Handler {
	prefix := s.public.Path
	if prefix == "" {
		return next
	}
	stripped := http.StripPrefix(prefix, next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == prefix || r.URL.Path == "":
			http.Redirect(w, r, (&url.URL{Path: prefix + "/", RawQuery: r.URL.RawQuery}).String(), http.StatusTemporaryRedirect)
		case strings.HasPrefix(r.URL.Path, prefix+"/"):
			stripped.ServeHTTP(w, r)
		default:
			next.ServeHTTP(w, r)
		}
	})
}
