package console

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/gateway/internal/auth"
	"github.com/signal-spindle/spindle/gateway/internal/view"
)

const (
	sessionCookie = "spindle_session"
	sessionLasts  = 12 * time.Hour
	// maxSessionCookies bounds the look-ups of one request.
	maxSessionCookies = 8
)

// sessionCookies returns those that may be of this deployment, the one with this console's name first.
// The others count because a replica that is reached by another name sets a cookie of that name.
func (v *visit) sessionCookies() []*http.Cookie {
	if !v.cfg.Auth.TokenRequired() {
		return nil
	}
	own := v.cookieName(sessionCookie)
	others := slices.DeleteFunc(v.r.Cookies(), func(c *http.Cookie) bool { return c.Name == own || !strings.HasPrefix(c.Name, sessionCookie) })
	return first(append(v.r.CookiesNamed(own), others...), maxSessionCookies)
}

// identify finds out whom the visit comes from. It fails only if the store cannot say.
func (v *visit) identify() error {
	ctx, cancel := context.WithTimeout(v.ctx, pageTimeout)
	defer cancel()
	for _, cookie := range v.sessionCookies() {
		who, ok, err := v.cfg.Auth.Session(ctx, v.store, cookie.Value)
		if err != nil {
			if v.ctx.Err() == nil {
				v.report(err)
			}
			return err
		}
		if ok && who.May(auth.Read) { // one whose token has lost that role must be able to sign in with another
			v.known, v.who, v.session, v.view = true, who, cookie.Value, view.Of(v.store, who)
			return nil
		}
	}
	v.who, v.known = v.cfg.Auth.Header(v.r.Header)
	v.view = view.Of(v.store, v.who)
	return nil
}

type signInPage struct {
	Next string
	// Refused names one of refusals, or is empty.
	Refused string
	// Linked says that a link on another site led here. Browsers withhold the
	// cookie from those, so the visitor may well be signed in.
	Linked bool
}

var refusals = map[string]string{
	"token": "That is not this gateway's token.",
	"role":  "The console needs the read role, which that token does not have.",
}

// Refusal says why the token that was given will not do.
func (p signInPage) Refusal() string { return refusals[p.Refused] }

// signInInstead is the form that stands in for a page which needs a token.
func (v *visit) signInInstead() signInPage {
	page := signInPage{Next: localPath(v.r.URL.RequestURI()), Linked: v.r.Header.Get("Sec-Fetch-Site") == "cross-site"}
	if v.r.Method == http.MethodPost {
		page.Next = v.back()
	}
	return page
}

func (v *visit) askForToken(page signInPage) {
	if v.r.Method == http.MethodPost && v.fromBrowser() { // a browser keeps no 401, so Back could not return to it
		v.redirect(link("/sign-in", "next", page.Next, "refused", page.Refused))
		return
	}
	v.w.Header().Set("WWW-Authenticate", `Bearer realm="spindle"`)
	show(v, frame{template: "signin", status: http.StatusUnauthorized, Title: "Sign in", Bare: true}, page)
}

func (v *visit) signInForm() error {
	if v.identify() == nil && v.known {
		v.redirect("/")
		return nil
	}
	show(v, frame{template: "signin", Title: "Sign in", Bare: true}, signInPage{Next: localPath(v.r.Form.Get("next")), Refused: v.r.Form.Get("refused")})
	return nil
}

func (v *visit) signIn() error {
	next, secret := localPath(v.r.PostForm.Get("next")), v.r.PostForm.Get("token")
	switch who, ok := v.cfg.Auth.Token(secret); {
	case !v.cfg.Auth.TokenRequired():
		v.redirect(next)
		return nil
	case !ok:
		v.askForToken(signInPage{Next: next, Refused: "token"})
		return nil
	case !who.May(auth.Read):
		v.askForToken(signInPage{Next: next, Refused: "role"})
		return nil
	}
	return admitted(pageTimeout, func(v *visit) error {
		cookie, _, err := v.cfg.Auth.SignIn(v.ctx, v.store, secret, sessionLasts)
		if err == nil {
			v.setCookie(v.cookieName(sessionCookie), cookie, sessionLasts)
			v.redirect(next)
		}
		return err
	})(v)
}

// signOut ends every session of this deployment that the browser has, or the next would stand in for the first.
// If the store cannot end them, the cookie stays, so that its owner can try again.
func (v *visit) signOut() error {
	return admitted(pageTimeout, func(v *visit) error {
		for _, cookie := range v.sessionCookies() {
			_, ours, err := v.cfg.Auth.Session(v.ctx, v.store, cookie.Value)
			if ours {
				err = v.cfg.Auth.SignOut(v.ctx, v.store, cookie.Value)
			}
			if err != nil {
				return err
			}
		}
		v.clearCookie(v.cookieName(sessionCookie))
		v.redirect("/sign-in")
		return nil
	})(v)
}
