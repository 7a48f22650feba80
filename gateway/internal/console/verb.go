package console

import (
	"slices"
	"time"

	"github.com/signal-spindle/spindle/gateway/internal/auth"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// A verb is an action, and the noun for what it acts on.
type verb struct {
	wire.Action
	Noun string
}

// Path is where the verb's form posts.
func (v verb) Path() string { return "/" + string(v.Name) }

// Question is the page that asks before the verb is done.
func (v verb) Question() string { return confirmPath(v.Path()) }

// InRows reports whether a table's rows offer the verb. Every signal that has ended would offer to be deleted.
func (v verb) InRows() bool { return v.Name != store.ActionDelete }

// Of words the verb with its object, as in "Run 2 signals now".
func (v verb) Of(object string) string {
	if v.Name == store.ActionRunNow {
		return "Run " + object + " now"
	}
	return v.Label + " " + object
}

func confirmPath(path string) string { return "/confirm" + path }

var (
	signalVerbs = seq.Map(wire.Actions, func(action wire.Action) verb { return verb{action, "signal"} })
	queueVerbs  = []verb{
		{wire.Action{Name: store.ActionPause, Label: "Pause", Effect: "Workers claim nothing more from them.", Note: "Submissions and running spins go on."}, "queue"},
		{wire.Action{Name: store.ActionResume, Label: "Resume", Effect: "Workers claim from them again."}, "queue"},
	}
)

// verbsFor returns the verbs that the visitor may use, and that would change s.
func (v *visit) verbsFor(s store.Signal) (verbs []verb, err error) {
	if !v.who.May(auth.Operate) {
		return nil, nil
	}
	for _, offered := range signalVerbs {
		apt := s.Allows(offered.Name)
		if apt && offered.Name == store.ActionReclaim { // the store would refuse to reclaim from a worker that is heard from
			var standards store.Standards
			standards, err = v.readStandards()
			apt = v.now().Sub(s.ClaimedAt) > time.Duration(standards.ReclaimAfter)
		}
		if apt {
			verbs = append(verbs, offered)
		}
	}
	return verbs, err
}

// verbsForAny returns the verbs that some row offers.
func verbsForAny(rows []signalRow) []verb {
	return slices.DeleteFunc(slices.Clone(signalVerbs), func(v verb) bool {
		return !slices.ContainsFunc(rows, func(row signalRow) bool { return slices.Contains(row.Verbs, v) })
	})
}

// verbsInBulk returns the verbs to offer for a filter that selects more than these rows.
// Retry and cancel may well apply to the others.
func verbsInBulk(rows []signalRow) []verb {
	apt := verbsForAny(rows)
	return slices.DeleteFunc(slices.Clone(signalVerbs), func(v verb) bool {
		return v.Name != store.ActionRetry && v.Name != store.ActionCancel && !slices.Contains(apt, v)
	})
}
