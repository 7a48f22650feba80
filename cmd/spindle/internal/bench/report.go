package bench

import (
	"fmt"
	"io"
	"text/tabwriter"
)

// A Report is the outcome of one run.
type Report struct {
	MongoDB  string `json:"mongodb"`
	Topology string `json:"topology"`
	// Cores counts those of the machine that ran the benchmark, which may not host the database.
	Cores   int      `json:"cores"`
	Signals int      `json:"signals"`
	Figures []Figure `json:"figures"`
}

// A Figure is one measurement.
type Figure struct {
	Case string `json:"case"`
	// Aspect is empty for the case's own figure.
	Aspect string  `json:"aspect,omitempty"`
	Value  float64 `json:"value"`
	Unit   string  `json:"unit"`
	Target *Target `json:"target,omitempty"`
}

// A Target is what Spindle aims for on 2 cores, with a one-node replica set.
type Target struct {
	AtLeast float64 `json:"atLeast,omitempty"`
	AtMost  float64 `json:"atMost,omitempty"`
	Met     bool    `json:"met"`
}

const (
	signalsPerSecond = "signals/s"
	times            = "×"
)

func atLeast(bound float64) Target { return Target{AtLeast: bound} }
func atMost(bound float64) Target  { return Target{AtMost: bound} }

func (t Target) judge(value float64) *Target {
	t.Met = value >= t.AtLeast && (t.AtMost == 0 || value <= t.AtMost)
	return &t
}

func (t *Target) String() string {
	if t == nil {
		return ""
	}
	text := fmt.Sprintf("at least %g", t.AtLeast)
	if t.AtMost > 0 {
		text = fmt.Sprintf("at most %g", t.AtMost)
	}
	if t.Met {
		return text + ": met"
	}
	return text + ": MISSED"
}

func (r *Report) add(name string, value float64, unit string) {
	r.Figures = append(r.Figures, Figure{Case: name, Value: value, Unit: unit})
}

func (r *Report) addChecked(name string, value float64, unit string, target Target) {
	r.Figures = append(r.Figures, Figure{Case: name, Value: value, Unit: unit, Target: target.judge(value)})
}

// check adds an aspect of the latest case.
func (r *Report) check(aspect string, value float64, unit string, target Target) {
	r.note(aspect, value, unit)
	r.Figures[len(r.Figures)-1].Target = target.judge(value)
}

// note adds an aspect of the latest case that has no target.
func (r *Report) note(aspect string, value float64, unit string) {
	r.Figures = append(r.Figures, Figure{Case: r.Figures[len(r.Figures)-1].Case, Aspect: aspect, Value: value, Unit: unit})
}

// WriteTable writes the report for a person to read.
func (r Report) WriteTable(w io.Writer) error {
	fmt.Fprintf(w, "MongoDB %s, %s; %d cores here; %d signals\n\n", r.MongoDB, r.Topology, r.Cores, r.Signals)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CASE\tMEASURED\tTARGET")
	for _, f := range r.Figures {
		name, decimals := f.Case, 2
		if f.Aspect != "" {
			name = "  " + f.Aspect
		}
		if f.Value >= 100 {
			decimals = 0
		}
		fmt.Fprintf(table, "%s\t%.*f %s\t%v\n", name, decimals, f.Value, f.Unit, f.Target)
	}
	return table.Flush()
}
