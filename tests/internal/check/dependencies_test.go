package check_test

import (
	"testing"

	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/tests/internal/check"
	"github.com/signal-spindle/spindle/tests/internal/ledger"
)

// addPart adds a signal of a flow, with so many dependencies, that spun from start for 10.
func addPart(e evidence, flow, ref string, dependencies int, start ledger.Instant) *store.Signal {
	signal := completed(e, "", start, start+10)
	signal.Labels, signal.Dependencies.Total = map[string]string{ledger.FlowLabel: flow, ledger.PartLabel: ref}, dependencies
	return signal
}

// dropLast forgets the last signal, as if nobody had heard of it.
func dropLast(e evidence) {
	n := len(e.Signals) - 1
	e.Signals, e.Receipts, e.Spins = e.Signals[:n], e.Receipts[:n], e.Spins[:n]
}

func failFirst(e evidence) {
	e.Signals[0].Phase, e.Spins[0].Outcome = store.Failed, ledger.Doomed
	e.Signals[0].History = []store.Attempt{{Fence: 1, Worker: "w", Outcome: store.OutcomeFailed}}
}

func TestTheCheckerFindsEachBreachOfDependencies(t *testing.T) {
	// The last link names the second by its id.
	chain := func() (e check.Evidence) {
		e.Flows = []check.Flow{{Name: "f", Parts: []check.Part{{Ref: "a"}, {Ref: "b", After: []string{"a"}}, {Ref: "c", After: []string{"1"}}}}}
		addPart(&e, "f", "a", 0, 10)
		addPart(&e, "f", "b", 1, 20)
		addPart(&e, "f", "c", 1, 30)
		return e
	}
	cancelRest := func(e evidence) {
		e.Spins = e.Spins[:1]
		for i := range e.Signals[1:] {
			s := &e.Signals[1+i]
			s.Phase, s.Fence, s.CancelReason, s.CancelCause, s.Dependencies.Failed = store.Cancelled, 0, store.CancelDependency, "0", 1
		}
	}
	failed := func(e evidence) { failFirst(e); cancelRest(e) }
	ranOn := func(e evidence) { failFirst(e); e.Signals[1].Dependencies.Failed = 1 }
	lastWaits := func(e evidence, unfinished int) {
		e.Spins = e.Spins[:2]
		s := &e.Signals[2]
		s.Phase, s.Fence, s.WaitingFor, s.Dependencies.Unfinished = store.Waiting, 0, []store.Prerequisite{store.ForDependencies}, unfinished
	}
	read := func(e evidence, inputs ...ledger.Input) {
		output := ledger.Mark{Signal: "0", Fence: 1}
		e.Signals[0].Output = []byte(output.Text())
		e.Events = []ledger.Event{{At: output, What: ledger.OutputSet}, {At: ledger.Mark{Signal: "1", Fence: 1}, What: ledger.InputsRead, Inputs: inputs}}
	}
	cases{
		"in order":       {spoil: func(evidence) {}},
		"never stored":   {spoil: func(e evidence) { dropLast(e); dropLast(e); dropLast(e) }},
		"stored in part": {want: check.NotWhole, spoil: dropLast},
		"stored twice":   {want: check.NotWhole, spoil: func(e evidence) { addPart(e, "f", "c", 1, 40) }},

		"before its parent's end":     {want: check.TooSoon, spoil: func(e evidence) { e.Spins[1].Start = 19 }},
		"before one named by id":      {want: check.TooSoon, spoil: func(e evidence) { e.Spins[2].Start = 29 }},
		"after a failure":             {want: check.TooSoon, spoil: ranOn},
		"after a failure, as allowed": {spoil: func(e evidence) { ranOn(e); e.Flows[0].Parts[1].AfterFailure = true }},
		"during a review": {want: check.TooSoon, spoil: func(e evidence) {
			failFirst(e)
			e.Signals[0].RequiresManualReview, e.Signals[1].Dependencies.Unfinished, e.Flows[0].Parts[1].AfterFailure = true, 1, true
		}},

		"cancelled at every depth":     {spoil: failed},
		"cancelled for the wrong one":  {want: check.NewsLost, spoil: func(e evidence) { failed(e); e.Signals[2].CancelCause = "1" }},
		"cancelled with no reason":     {want: check.NewsLost, spoil: func(e evidence) { failed(e); e.Signals[2].CancelReason = "" }},
		"cancelled, though it may run": {want: check.NewsLost, spoil: func(e evidence) { failed(e); e.Flows[0].Parts[2].AfterFailure = true }},
		"not back after a retry":       {want: check.NewsLost, spoil: cancelRest},
		"never told of a completion":   {want: check.NewsLost, spoil: func(e evidence) { lastWaits(e, 1) }},
		"told, and still waits":        {want: check.Stranded, spoil: func(e evidence) { lastWaits(e, 0) }},

		"read its input":        {spoil: func(e evidence) { read(e, ledger.Input{Signal: "0", Output: ledger.Mark{Signal: "0", Fence: 1}}) }},
		"an input with nothing": {want: check.WrongInputs, spoil: func(e evidence) { read(e, ledger.Input{Signal: "0"}) }},
		"an input missing":      {want: check.WrongInputs, spoil: func(e evidence) { read(e) }},
	}.run(t, chain)
}

func TestTheCheckerFindsEachBreachOfFollowUps(t *testing.T) {
	at := ledger.Mark{Signal: "0", Fence: 1}
	followed := func() (e check.Evidence) {
		completed(&e, "", 10, 20)
		e.Events = []ledger.Event{{At: at, What: ledger.FollowedUp}}
		for i, sequel := range ledger.FollowUpsOf(at) {
			addPart(&e, at.Text(), sequel.Ref, 1, ledger.Instant(20+10*i)).FollowUpOf = "0"
		}
		return e
	}
	none := func(e evidence) { dropLast(e); dropLast(e) }
	cases{
		"stored with the completion": {spoil: func(evidence) {}},
		"forgotten with a failure":   {spoil: func(e evidence) { none(e); failFirst(e) }},
		"lost":                       {want: check.FollowUpAmiss, spoil: none},
		"stored with a failure":      {want: check.FollowUpAmiss, spoil: failFirst},
		"stored in part":             {want: check.NotWhole, spoil: dropLast},
		"with no parent named":       {want: check.FollowUpAmiss, spoil: func(e evidence) { e.Signals[2].FollowUpOf = "" }},
		"out of order":               {want: check.TooSoon, spoil: func(e evidence) { e.Spins[2].Start = 25 }},
		"those of an earlier spin too": {want: check.FollowUpAmiss, spoil: func(e evidence) {
			addPart(e, ledger.Mark{Signal: "0"}.Text(), "first", 1, 20).FollowUpOf = "0"
		}},
	}.run(t, followed)
}
