package console

import (
	"encoding/json"
	"net/http"
	"strconv"

	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// stepsShown is how many finished steps a signal's page lists, unless it is asked for all.
const stepsShown = 25

// A stepList is the steps on a signal's page.
type stepList struct {
	Rows []wire.Step
	// Omitted counts the earlier ones that are left out.
	Omitted int
}

func stepsOf(s store.Signal, all bool) (list stepList) {
	most := stepsShown
	if all {
		most = 0
	}
	list.Rows, list.Omitted = wire.Steps(s, most)
	return list
}

// A document is a stored JSON value, as its card shows it.
type document struct {
	// ID names the card, and Raw is the address of the stored bytes.
	ID, Title, Raw string
	Size           int
	// Text is laid out, and is only the start if Cut is set.
	Text string
	Cut  bool
}

func documentOf(s store.Signal, id, title string, value json.RawMessage) document {
	d := document{ID: id, Title: title, Raw: signalPath(s.ID) + "/" + id, Size: len(value)}
	d.Text, d.Cut = pretty(value)
	return d
}

// A part picks some of a signal's stored bytes for a request. It returns false if there is no such part.
type part func(store.Signal, *http.Request) ([]byte, bool)

// rawParts has each part by its path under the signal's page.
var rawParts = map[string]part{
	"payload":    func(s store.Signal, _ *http.Request) ([]byte, bool) { return s.Payload, true },
	"checkpoint": func(s store.Signal, _ *http.Request) ([]byte, bool) { return s.Checkpoint, s.Checkpoint != nil },
	"output":     func(s store.Signal, _ *http.Request) ([]byte, bool) { return s.Output, s.Output != nil },
	"steps/{n}": func(s store.Signal, r *http.Request) ([]byte, bool) {
		n, err := strconv.Atoi(r.PathValue("n"))
		if err != nil || n < 1 || n > len(s.Steps) {
			return nil, false
		}
		return s.Steps[n-1].Result, true
	},
}

// send sends the stored bytes, as a type that no browser would run.
func (pick part) send(v *visit) error {
	s, err := v.view.Get(v.ctx, wire.ID(v.r.PathValue("id")))
	if err != nil {
		return err
	}
	stored, found := pick(s, v.r)
	if !found {
		return errNoPage
	}
	v.w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = v.w.Write(stored)
	return nil
}
