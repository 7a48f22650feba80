package console

import (
	"net/url"
	"strconv"
	"strings"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// A stepChoice is what a retry does about steps. The zero value keeps the finished
// ones, and runs those in doubt again.
type stepChoice struct {
	FromStart bool
	Done      []string
}

// stepParams carry a stepChoice. Each name in stepDone is [stepToken]'s.
var stepParams = []wire.Param{{Name: "fromStart", Kind: wire.KindBoolean}, {Name: "stepDone", Kind: wire.KindList}}

// stepToken writes a step's name so that a form and a list leave it whole, whatever
// commas, spaces or line breaks it has.
func stepToken(name string) string { return url.QueryEscape(name) }

func parseStepChoice(values wire.Values) (choice stepChoice, err error) {
	for _, token := range values.List("stepDone") {
		name, err := url.QueryUnescape(token)
		if err != nil {
			return choice, invalid("stepDone", "must be as the page gave it, not %.40q", token)
		}
		choice.Done = append(choice.Done, name)
	}
	return choice, values.Read("fromStart", (*wire.Bool)(&choice.FromStart))
}

// IsZero reports whether the retry is a plain one.
func (c stepChoice) IsZero() bool { return !c.FromStart && len(c.Done) == 0 }

// Values is the inverse of parseStepChoice.
func (c stepChoice) Values() wire.Values {
	values := wire.Values{}
	if c.FromStart {
		values["fromStart"] = strconv.FormatBool(true)
	}
	if len(c.Done) > 0 {
		values["stepDone"] = strings.Join(seq.Map(c.Done, stepToken), ",")
	}
	return values
}

// undecidedSteps returns the steps in doubt of a signal whose retry must say what became of them.
func undecidedSteps(s store.Signal) []string {
	if s.Damage != "" || !s.Allows(store.ActionRetry) {
		return nil
	}
	return wire.StepsInDoubt(s)
}

// canRestart reports whether a retry from the start would differ from a plain one.
// It needs the whole signal, not a listing's.
func canRestart(s store.Signal) bool {
	return s.Allows(store.ActionRetry) && (len(s.Steps) > 0 || s.Checkpoint != nil)
}
