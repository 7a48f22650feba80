package console

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"

	"github.com/signal-spindle/spindle/gateway/internal/auth"
	"github.com/signal-spindle/spindle/store"
)

// A failure is an error, worded for its page.
type failure struct {
	status        int
	Title, Detail string
	// Again, if set, takes up the action that failed.
	Again *repost
}

func (f *failure) Error() string { return f.Detail }

// A repost is a form that was posted, to be posted again.
type repost struct {
	Label, Path, Back string
	Fields            url.Values
}

var (
	errNoPage      = &failure{status: http.StatusNotFound, Title: "No such page", Detail: "The console has nothing at this address."}
	errNoSignal    = &failure{status: http.StatusNotFound, Title: "No such signal", Detail: "Its id may be mistyped, or it has expired or been deleted."}
	errNoSchedule  = &failure{status: http.StatusNotFound, Title: "No such schedule", Detail: "Its name may be mistyped, or it has been removed."}
	errOutOfScope  = forbidden("Your token is held to other queues, so nothing was changed.")
	errCrossOrigin = forbidden("This request came from another site, so nothing was changed. " +
		"If the console is behind a proxy, set the gateway's SPINDLE_PUBLIC_URL to the address in your browser.")
	// The driver's own words name hosts, so they go only to the log.
	errStorage = unavailable("The database is not answering", "It is away, or needed too long for this request. The gateway's log has the cause.")
)

func forbidden(detail string) *failure {
	return &failure{status: http.StatusForbidden, Title: "Refused", Detail: detail}
}

func unavailable(title, detail string) *failure {
	return &failure{status: http.StatusServiceUnavailable, Title: title, Detail: detail}
}

func busy(cause error) *failure { return unavailable("The gateway is busy", sentence(cause.Error())) }

func lacksRole(who auth.Principal, role auth.Role) *failure {
	return forbidden(fmt.Sprintf("This needs the %s role, which the token %q does not have.", role, who.Name))
}

func invalid(field, format string, args ...any) error {
	return &store.InvalidError{Field: field, Reason: fmt.Sprintf(format, args...)}
}

func failureOf(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	if refused, ok := errors.AsType[*store.InvalidError](err); ok {
		return &failure{status: http.StatusBadRequest, Title: "That cannot be done", Detail: sentence(refused.Error())}
	}
	switch {
	case errors.Is(err, store.ErrNoSchedule):
		return errNoSchedule
	case errors.Is(err, store.ErrNotFound):
		return errNoSignal
	case errors.Is(err, store.ErrOutOfScope):
		return errOutOfScope
	case errors.Is(err, store.ErrTooMany):
		return errTooMany
	}
	return errStorage
}

// repost returns the visit's own form, under a button with this label.
func (v *visit) repost(label string) *repost {
	fields := maps.Clone(v.r.Form)
	fields.Set("back", v.back())
	return &repost{Label: label, Path: v.r.URL.Path, Back: v.back(), Fields: fields}
}

// notBegun words the error of a form that never reached the store.
func (v *visit) notBegun(err error) error {
	f := *failureOf(err)
	if v.r.Method == http.MethodPost {
		f.Detail, f.Again = f.Detail+" This try changed nothing.", v.repost("Try again")
	}
	return &f
}

func (v *visit) showError(err error) {
	f := failureOf(err)
	passing := f.status == http.StatusServiceUnavailable
	if passing {
		v.w.Header().Set("Retry-After", "5")
	}
	show(v, frame{template: "error", status: f.status, Title: f.Title, Live: passing && v.r.Method == http.MethodGet}, f)
}
