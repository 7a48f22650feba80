package console

import (
	"cmp"
	"slices"
	"strings"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// A selection is a filter, together with the text that was typed for it.
type selection struct {
	store.Filter
	typed wire.Values
}

// A box is one input of the filter's form.
type box struct {
	wire.FilterField
	Value   string
	Checked bool
}

// commonBoxes are always in sight, in this order. The others are folded away while they are empty.
var commonBoxes = []string{"text", "queue", "kind", "label", "lastError", "worker", "since"}

// CommonBoxes, OtherBoxes and Checkboxes return the form's inputs, but for the phases.
func (s selection) CommonBoxes() (common []box) {
	byName := seq.GroupBy(s.boxes(false), func(b box) string { return b.Name })
	for _, name := range commonBoxes {
		common = append(common, byName[name]...)
	}
	return common
}

func (s selection) OtherBoxes() []box {
	return slices.DeleteFunc(s.boxes(false), func(b box) bool {
		// An early attempt's error seldom says why a signal failed, so that box is only for links that have it.
		return slices.Contains(commonBoxes, b.Name) || b.Name == "error" && b.Value == ""
	})
}

func (s selection) Checkboxes() []box { return s.boxes(true) }

// Unfolded reports whether the filter uses any of OtherBoxes.
func (s selection) Unfolded() bool {
	return slices.ContainsFunc(s.OtherBoxes(), func(b box) bool { return b.Value != "" })
}

func (s selection) boxes(boolean bool) (boxes []box) {
	parsed := wire.FormatFilter(s.Filter)
	for _, f := range wire.FilterFields {
		switch kind := f.Param().Kind; {
		case f.Label == "" || (kind == wire.KindBoolean) != boolean:
		case kind == wire.KindPairs: // a box for each, and one for another
			for _, pair := range append(s.typed.Pairs(f.Name), "") {
				boxes = append(boxes, box{FilterField: f, Value: pair})
			}
		default:
			boxes = append(boxes, box{f, s.typed[f.Name], parsed[f.Name] != ""})
		}
	}
	return boxes
}

func (s selection) Has(phase store.Phase) bool { return slices.Contains(s.Phases, phase) }

// Typed reports whether the form has anything to clear.
func (s selection) Typed() bool { return len(s.typed) > 0 }

// At returns the address of the selection at path.
func (s selection) At(path string) string { return s.typed.At(path) }

// trimmed drops the space around each value.
func trimmed(typed wire.Values) wire.Values {
	values := wire.Values{}
	for _, param := range wire.FilterParams() {
		for _, value := range valuesOf(typed, param) {
			_ = values.Add(param, strings.TrimSpace(value)) // it was added once before
		}
	}
	return values
}

func valuesOf(values wire.Values, param wire.Param) []string {
	if param.Kind == wire.KindPairs || values[param.Name] == "" {
		return values.Pairs(param.Name)
	}
	return []string{values[param.Name]}
}

// A term is one condition of a filter.
type term struct{ Name, Value string }

func termsOf(values wire.Values) (terms []term) {
	for _, f := range wire.FilterFields {
		for _, value := range valuesOf(values, f.Param()) {
			terms = append(terms, term{cmp.Or(f.Label, "Phase"), value})
		}
	}
	return terms
}
