package console

import (
	"context"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/gateway/internal/auth"
	"github.com/signal-spindle/spindle/gateway/internal/view"
	"github.com/signal-spindle/spindle/internal/wire"
)

const (
	// pageTimeout and actionTimeout leave time to answer within the gateway's own deadline.
	pageTimeout, actionTimeout = 10 * time.Second, 25 * time.Second
	maxFormBytes               = 64 << 10
	// maxActionBytes has room for the signals that a dry run counted.
	maxActionBytes = maxFormBytes + 48*maxSelected
)

// A visit is one request, and whom it comes from.
type visit struct {
	*Console
	w   http.ResponseWriter
	r   *http.Request
	ctx context.Context

	// known says that there is a who.
	known bool
	who   auth.Principal
	// session is the cookie by which they are known, if it is by one.
	session string
	// view is the store as they may see and change it.
	view view.View
}

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// serve wraps a route in what all share: headers, access, the form and the error page.
func (c *Console) serve(rt route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		// Not no-referrer: under it, browsers post with an Origin of null.
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		if r.Method == http.MethodPost { // Back cannot ask for this answer again, and would give the browser's error page
			header.Set("Cache-Control", "private, no-cache")
		}

		v := &visit{Console: c, w: w, r: r, ctx: r.Context()}
		if err := v.follow(rt); err != nil {
			v.showError(err)
		}
	})
}

func (v *visit) follow(rt route) error {
	if v.cfg.Origins.Check(v.r) != nil {
		return errCrossOrigin
	}
	var outage error
	if !rt.open {
		outage = v.identify()
	}
	// A form is read despite an outage, so that its error page can offer to send it again.
	if err := v.readForm(v.known || outage != nil); err != nil {
		return err
	}
	switch {
	case rt.open:
	case outage != nil && rt.role == auth.Operate:
		return v.notBegun(outage)
	case outage != nil:
		return outage
	case !v.known:
		v.askForToken(v.signInInstead())
		return nil
	case !v.who.May(rt.role):
		return lacksRole(v.who, rt.role)
	}
	return rt.handle(v)
}

func (v *visit) readForm(large bool) error {
	limit := int64(maxFormBytes)
	if large {
		limit = maxActionBytes
	}
	v.r.Body = http.MaxBytesReader(v.w, v.r.Body, limit)
	// ParseForm would refuse a semicolon, which the API takes as text.
	v.r.URL.RawQuery = strings.ReplaceAll(v.r.URL.RawQuery, ";", "%3B")
	if err := v.r.ParseForm(); err != nil {
		return invalid("the request", "is malformed: %v", err)
	}
	return nil
}

// params reads the request's query and form, which may have no name but these.
func (v *visit) params(known []wire.Param) (wire.Values, error) {
	return wire.ParseQuery(v.r.URL.RawQuery+"&"+v.r.PostForm.Encode(), known)
}

// fromBrowser tells a person's form from a script's.
func (v *visit) fromBrowser() bool { return strings.Contains(v.r.Header.Get("Accept"), "text/html") }

// admitted bounds how many requests use the store, and for how long.
func admitted(timeout time.Duration, next handler) handler {
	return func(v *visit) error {
		request := v.ctx
		leave, err := v.cfg.Admit(v.r.WithContext(request))
		if err != nil {
			return busy(err)
		}
		defer leave()
		ctx, cancel := context.WithTimeout(request, timeout)
		defer cancel()

		v.ctx = ctx
		err = next(v)
		v.ctx = request
		if request.Err() == nil && (err == nil || failureOf(err) == errStorage) {
			v.report(err)
		}
		return err
	}
}

// redirect sends the client on to a path of the console.
func (v *visit) redirect(target string) {
	http.Redirect(v.w, v.r, v.cfg.Public.EscapedPath()+target, http.StatusSeeOther)
}

// localPath returns target if every browser would find it within the console, and else "/".
// Browsers read a backslash as a slash, and drop tabs and line breaks.
func localPath(target string) string {
	odd := func(r rune) bool { return r <= ' ' || r > '~' || r == '\\' }
	u, err := url.Parse(target)
	if err != nil || !strings.HasPrefix(target, "/") || strings.HasPrefix(target, "//") || strings.ContainsFunc(target, odd) || path.Clean(u.Path) != u.Path {
		return "/"
	}
	return target
}

// back returns the page on which an action began.
func (v *visit) back() string {
	if back := v.r.Form.Get("back"); back != "" {
		return localPath(back)
	}
	from, err := url.Parse(v.r.Referer())
	if err != nil {
		return "/"
	}
	if rest, ok := strings.CutPrefix(from.RequestURI(), v.cfg.Public.EscapedPath()+"/"); ok {
		return localPath("/" + rest)
	}
	return localPath(from.RequestURI()) // the gateway also serves its pages without the prefix
}
