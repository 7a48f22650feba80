package console

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const (
	sessionCookie = "spindle_session"
	sessionLasts  = 12 * time.Hour
)

// seal signs text with the token. Gateways that share the token thus share
// sessions, and a new token ends them all.
func (c *Console) seal(text string) string {
	mac := hmac.New(sha256.New, []byte(c.cfg.Token))
	mac.Write([]byte("spindle console\x00" + text))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// isToken compares seals, so that timing gives away neither the token nor its length.
func (c *Console) isToken(given string) bool {
	return hmac.Equal([]byte(c.seal(strings.TrimSpace(given))), []byte(c.seal(c.cfg.Token)))
}

// session is the cookie's value for a session that ends then.
func (c *Console) session(ends time.Time) string {
	text := strconv.FormatInt(ends.Unix(), 10)
	return text + "." + c.seal(text)
}

func (c *Console) hasSession(r *http.Request) bool {
	cookie, err := r.Cookie(sessionCookie)
	if err != nil || c.cfg.Token == "" {
		return false
	}
	text, _, _ := strings.Cut(cookie.Value, ".")
	seconds, _ := strconv.ParseInt(text, 10, 64)
	ends := time.Unix(seconds, 0)
	return hmac.Equal([]byte(cookie.Value), []byte(c.session(ends))) && time.Now().Before(ends)
}

func (c *Console) allows(r *http.Request) bool {
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return c.cfg.Token == "" || c.hasSession(r) || strings.EqualFold(scheme, "Bearer") && c.isToken(given)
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
	if c.cfg.Token != "" {
		if !c.isToken(r.PostForm.Get("token")) {
			c.askForToken(w, r, signInPage{Next: next, Wrong: true})
			return nil
		}
		setCookie(w, r, sessionCookie, c.session(time.Now().Add(sessionLasts)), sessionLasts)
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
