package console

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/store"
)

const (
	receiptCookie = "spindle_receipt"
	// refreshHeader marks the requests of console.js.
	refreshHeader = "Spindle-Refresh"
)

// A receipt says what an action did. It travels in a cookie to the page that
// follows, so that reloading that page repeats nothing and no link can forge one.
type receipt struct {
	Headline string
	Reasons  []store.SkipReason
	Note     string
	Warn     bool
}

// conclude ends an action, which err may have cut short, by returning to the page it began on.
func (c *Console) conclude(w http.ResponseWriter, r *http.Request, v verb, done store.Report, err error) error {
	locked := errors.Is(err, store.ErrSignalLocked) // it has reached every signal, and counts those as skipped
	if err != nil && failureOf(err) != errStorage { // it was refused before it began
		return err
	}
	c.dropCaches()
	c.cfg.Logger.Info().Str("action", v.Path()).Int("changed", done.Changed).Int("skipped", done.Skipped).Int("unconfirmed", done.Unconfirmed).
		Str("from", r.RemoteAddr).Err(err).Msg("an operator acted in the console")

	rec := receipt{
		Headline: fmt.Sprintf("%s: %s changed, %d skipped.", v.Label, text.Count(done.Changed, v.Noun), done.Skipped),
		Reasons:  done.Reasons, Warn: done.Changed == 0 || locked,
	}
	if err != nil && !locked {
		c.cfg.Report(err)
		doubt := "Nothing else was changed."
		if done.Unconfirmed > 0 {
			doubt = fmt.Sprintf("%d more may or may not have changed.", done.Unconfirmed)
		}
		return &failure{http.StatusServiceUnavailable, "The action was cut short",
			rec.Headline + " Then the database stopped answering, or time ran out. " + doubt + " Repeat the action for the rest."}
	}
	if done.Changed > 0 {
		rec.Note = v.Note
	}
	goBack(w, r, rec)
	return nil
}

// goBack returns to the page on which an action began, with its receipt.
func goBack(w http.ResponseWriter, r *http.Request, rec receipt) {
	encoded, _ := json.Marshal(rec) // it holds only strings and numbers
	setCookie(w, r, receiptCookie, base64.RawURLEncoding.EncodeToString(encoded), time.Minute)
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	http.Redirect(w, r, backOf(r), http.StatusSeeOther)
	fmt.Fprintln(w, rec.Headline) // for a client that follows no redirect
	for _, reason := range rec.Reasons {
		fmt.Fprintf(w, "%d skipped: %s\n", reason.Count, reason.Reason)
	}
}

// takeReceipt returns a receipt once, and never to a refresh of some other tab.
func (c *Console) takeReceipt(w http.ResponseWriter, r *http.Request) *receipt {
	cookie, err := r.Cookie(receiptCookie)
	if err != nil || r.Header.Get(refreshHeader) != "" || !c.allows(r) {
		return nil
	}
	clearCookie(w, r, receiptCookie)
	var rec receipt
	if encoded, err := base64.RawURLEncoding.DecodeString(cookie.Value); err != nil || json.Unmarshal(encoded, &rec) != nil {
		return nil
	}
	return &rec
}
