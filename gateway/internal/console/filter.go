package console

import (
	"net/http"
	"slices"

	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// params reads a request's query and form, which may have no name but these.
func params(r *http.Request, known []wire.Param) (wire.Values, error) {
	return wire.ParseQuery(r.URL.RawQuery+"&"+r.PostForm.Encode(), known)
}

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

// TextBoxes and Checkboxes return the form's inputs, but for the phases.
func (s selection) TextBoxes() []box  { return s.boxes(false) }
func (s selection) Checkboxes() []box { return s.boxes(true) }

func (s selection) boxes(boolean bool) (boxes []box) {
	parsed := wire.FormatFilter(s.Filter)
	for _, f := range wire.FilterFields {
		if f.Label != "" && (f.Param().Kind == wire.KindBoolean) == boolean {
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

// A term is one condition of a filter.
type term struct{ Name, Value string }

func termsOf(values wire.Values) (terms []term) {
	for _, f := range wire.FilterFields {
		if values[f.Name] != "" {
			terms = append(terms, term{f.Name, values[f.Name]})
		}
	}
	return terms
}
