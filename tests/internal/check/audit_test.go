package check_test

import (
	"testing"

	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/tests/internal/check"
)

func TestTheCheckerFindsEachFlawOfTheAuditTrail(t *testing.T) {
	cases{
		"sound":          {func(evidence) {}, ""},
		"a missing one":  {func(e evidence) { clear(e.Audit) }, check.Unaudited},
		"a doubled one":  {func(e evidence) { e.Audit["0"] = append(e.Audit["0"], e.Audit["0"]...) }, check.Unaudited},
		"a rolled back":  {func(e evidence) { e.Signals[0].Actions = nil }, check.Unaudited},
		"another's name": {func(e evidence) { e.Audit["0"][0].Actor = "bob" }, check.Unaudited},
	}.run(t, func() (e check.Evidence) {
		completed(&e, "", 10, 20).Actions = []store.ActionRecord{{Action: store.ActionRunNow, Actor: "ada", At: reclaimedAt}}
		e.Audit = map[string][]store.AuditEntry{"0": {{Action: store.ActionRunNow, Actor: "ada", At: reclaimedAt}}}
		return e
	})
}
