package console

import (
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/gateway/internal/auth"
)

const (
	sessionCookie = "spindle_session"
	sessionLasts  = 12 * time.Hour
)

// session returns the principal of the request's cookie.
func (c *Console) session(r *http.Request) (auth.Principal, bool) {
	cookie, err := r.Cookie(sessionCookie)
	if err != nil {
		return auth.Principal{}, false
	}
	principal, ok, _ := c.cfg.Auth.Session(r.Context(), c.store, cookie.Value)
	return principal, ok
}

func (c *Console) principal(r *http.Request) (auth.Principal, bool) {
	if principal, ok := c.session(r); ok {
		return principal, true
	}
	return c.cfg.Auth.Header(r.Header)
}

func (c *Console) allows(r *http.Request) bool {
	_, ok := c.principal(r)
	return ok
}

// actor names the principal of a request that was allowed.
func (c *Console) actor(r *http.Request) string {
	principal, _ := c.principal(r)
	return principal.Name
}

type signInPage struct {
	Next  string
	Wrong bool
	// Linked says that a link on another site led here. Browsers withhold the
	// cookie from those, so the visitor may well be signed in.
	Linked bool
}

// private asks for the token, in place of the page that needs it.
func (c *Console) private(next handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if c.allows(r) {
			return next(w, r)
		}
		page := signInPage{Next: localPath(r.URL.RequestURI()), Linked: r.Header.Get("Sec-Fetch-Site") == "cross-site"}
		if r.Method == http.MethodPost {
			page.Next = backOf(r)
		}
		c.askForToken(w, r, page)
		return nil
	}
}

func (c *Console) askForToken(w http.ResponseWriter, r *http.Request, page signInPage) {
	w.Header().Set("WWW-Authenticate", `Bearer realm="spindle"`)
	show(c, w, r, frame{template: "signin", status: http.StatusUnauthorized, Title: "Sign in", Bare: true}, page)
}

func (c *Console) signInForm(w http.ResponseWriter, r *http.Request) error {
	if c.allows(r) {
		http.Redirect(w, r, "/", http.StatusSeeOther)
		return nil
	}
	show(c, w, r, frame{template: "signin", Title: "Sign in", Bare: true}, signInPage{Next: "/"})
	return nil
}

func (c *Console) signIn(w http.ResponseWriter, r *http.Request) error {
	next := localPath(r.PostForm.Get("next"))
	if c.cfg.Auth.TokenRequired() {
		cookie, _, err := c.cfg.Auth.SignIn(r.Context(), c.store, r.PostForm.Get("token"), sessionLasts)
		if errors.Is(err, auth.ErrWrongToken) {
			c.askForToken(w, r, signInPage{Next: next, Wrong: true})
			return nil
		}
		if err != nil {
			return err
		}
		setCookie(w, r, sessionCookie, cookie, sessionLasts)
	}
	http.Redirect(w, r, next, http.StatusSeeOther)
	return nil
}

func (c *Console) signOut(w http.ResponseWriter, r *http.Request) error {
	clearCookie(w, r, sessionCookie)
	http.Redirect(w, r, "/sign-in", http.StatusSeeOther)
	return nil
}

func setCookie(w http.ResponseWriter, r *http.Request, name, value string, lasts time.Duration) {
	http.SetCookie(w, &http.Cookie{
		Name: name, Value: value, Path: "/", MaxAge: int(lasts / time.Second),
		HttpOnly: true, SameSite: http.SameSiteStrictMode,
		// TLS ends in front of the gateway, but the browser says how it came.
		Secure: strings.HasPrefix(r.Header.Get("Origin"), "https:"),
	})
}

func clearCookie(w http.ResponseWriter, r *http.Request, name string) {
	setCookie(w, r, name, "", -time.Second)
}

// localPath returns target if every browser would find it on this host, and else "/".
// Browsers read a backslash as a slash, and drop tabs and line breaks.
func localPath(target string) string {
	odd := func(r rune) bool { return r <= ' ' || r > '~' || r == '\\' }
	if !strings.HasPrefix(target, "/") || strings.HasPrefix(target, "//") || strings.ContainsFunc(target, odd) {
		return "/"
	}
	return target
}

// backOf returns the page on which an action began.
func backOf(r *http.Request) string {
	if back := r.Form.Get("back"); back != "" {
		return localPath(back)
	}
	if from, err := url.Parse(r.Referer()); err == nil {
		return localPath(from.RequestURI())
	}
	return "/"
}
