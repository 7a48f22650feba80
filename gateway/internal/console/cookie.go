package console

import (
	"cmp"
	"net/http"
	"strings"
	"time"
)

// cookieName tells this console's cookie from that of another on the same host, since browsers do not keep cookies apart by port.
func (v *visit) cookieName(kind string) string {
	return kind + "_" + digest([]byte(cmp.Or(v.cfg.Public.Host, v.r.Host) + v.cfg.Public.Path))[:8]
}

func (v *visit) setCookie(name, value string, lasts time.Duration) {
	http.SetCookie(v.w, &http.Cookie{
		Name: name, Value: value, Path: cmp.Or(v.cfg.Public.EscapedPath(), "/"), MaxAge: int(lasts / time.Second),
		HttpOnly: true, SameSite: http.SameSiteStrictMode, Secure: v.overTLS(),
	})
}

func (v *visit) clearCookie(name string) { v.setCookie(name, "", -time.Second) }

// overTLS goes by the browser's word where there is one, because TLS may end in front of the gateway.
func (v *visit) overTLS() bool {
	return v.r.TLS != nil || strings.HasPrefix(cmp.Or(v.r.Header.Get("Origin"), v.cfg.Public.String()), "https:")
}
