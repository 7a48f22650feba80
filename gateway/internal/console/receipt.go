package console

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store"
)

const (
	receiptCookie = "spindle_receipt"
	// refreshHeader marks the requests of console.js.
	refreshHeader = "Spindle-Refresh"
	// maxNamed keeps a receipt within a cookie.
	maxNamed = 3
	// namingTimeout is short, because a receipt can do with ids.
	namingTimeout = 2 * time.Second
)

// A receipt says what an action did. It travels in a cookie to the page that
// follows, so that reloading that page repeats nothing and no link can forge one.
type receipt struct {
	Headline string
	At       time.Time
	// Signals and Queues name the first that it was about, and More counts the others.
	Signals, Queues []string
	More            int
	// Audit is the page that lists all that changed.
	Audit   string
	Reasons []store.SkipReason
	Note    string
	Warn    bool
}

// name fills in what an action changed. If that is nothing, it names what the action was meant for.
func (rec *receipt) name(d store.Decision, done store.Report) {
	idOf := func(s store.Sighting) string { return s.ID }
	ids, total := seq.Map(done.Counted, idOf), done.Changed
	if total == 0 {
		ids = append(seq.Map(d.Seen, idOf), d.Filter.IDs...)
		total = len(ids)
	}
	if d.Queues != nil {
		queues := d.Queues
		if done.Changed > 0 {
			queues = done.Queues
		}
		rec.Queues, rec.More = first(queues, maxNamed), max(len(queues)-maxNamed, 0)
		return
	}
	rec.Signals = seq.Map(first(ids, maxNamed), brief)
	rec.More = total - len(rec.Signals)
}

// goBack returns to a page with a receipt.
func (v *visit) goBack(page string, rec receipt) answer {
	rec.At = v.now()
	encoded, _ := json.Marshal(rec) // it holds only strings, numbers and the present time
	return func(v *visit) {
		v.setCookie(v.cookieName(receiptCookie), base64.RawURLEncoding.EncodeToString(encoded), time.Minute)
		v.w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		v.redirect(page)
		fmt.Fprintln(v.w, rec.Headline) // for a client that follows no redirect
		for _, reason := range rec.Reasons {
			fmt.Fprintf(v.w, "%d skipped: %s\n", reason.Count, reason.Reason)
		}
		fmt.Fprintln(v.w, strings.Join(slices.Concat(rec.Signals, rec.Queues), " "))
	}
}

// A shownReceipt has looked up the signals that it names.
type shownReceipt struct {
	receipt
	// Subjects has one for each of Signals. One that is not stored has only its id.
	Subjects []store.Signal
	// Early is the receipt's only signal, if that now waits for nothing but its time.
	Early *store.Signal
}

// takeReceipt returns a receipt once, and never to a refresh of some other tab.
func (v *visit) takeReceipt() *shownReceipt {
	cookie, err := v.r.Cookie(v.cookieName(receiptCookie))
	if err != nil || v.r.Header.Get(refreshHeader) != "" || !v.known {
		return nil
	}
	v.clearCookie(cookie.Name)
	var rec shownReceipt
	if encoded, err := base64.RawURLEncoding.DecodeString(cookie.Value); err != nil || json.Unmarshal(encoded, &rec.receipt) != nil {
		return nil
	}
	rec.Subjects = v.subjects(first(rec.Signals, maxNamed))
	if len(rec.Subjects) == 1 && rec.Subjects[0].Allows(store.ActionRunNow) {
		rec.Early = &rec.Subjects[0]
	}
	return &rec
}

func (v *visit) subjects(ids []string) []store.Signal {
	ctx, cancel := context.WithTimeout(v.ctx, namingTimeout)
	defer cancel()
	return seq.Map(ids, func(id string) store.Signal {
		if v.store == nil {
			return store.Signal{ID: id}
		}
		s, _ := v.lookUp(ctx, id)
		return s
	})
}
