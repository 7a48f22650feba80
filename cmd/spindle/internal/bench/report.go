package bench

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
)

// A Report is the outcome of one run.
type Report struct {
	MongoDB  string `json:"mongodb"`
	Topology string `json:"topology"`
	// Cores counts those of the machine that ran the benchmark, which may not host the database.
	Cores   int      `json:"cores"`
	Signals int      `json:"signals"`
	Rounds  int      `json:"rounds"`
	Figures []Figure `json:"figures"`
}

// A Figure is the median of the measurements of one thing.
type Figure struct {
	Case string `json:"case"`
	// Aspect is empty for the case's own figure.
	Aspect string  `json:"aspect,omitempty"`
	Value  float64 `json:"value"`
	Unit   string  `json:"unit"`
	Target *Target `json:"target,omitempty"`
	// Samples has every measurement, in the order taken, if there were several.
	Samples []float64 `json:"samples,omitempty"`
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

// medians makes one figure of each thing that was measured, and puts the aspects of a case together.
func medians(figures []Figure) (merged []Figure) {
	for _, f := range figures {
		i := slices.IndexFunc(merged, func(m Figure) bool { return m.Case == f.Case && m.Aspect == f.Aspect })
		if i < 0 {
			i, merged = len(merged), append(merged, f)
		}
		merged[i].Samples = append(merged[i].Samples, f.Value)
	}
	for i := range merged {
		f := &merged[i]
		sorted := slices.Sorted(slices.Values(f.Samples))
		f.Value = (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
		if f.Target != nil {
			f.Target = f.Target.judge(f.Value)
		}
		if len(f.Samples) == 1 {
			f.Samples = nil
		}
	}
	place := func(f Figure) int { return slices.IndexFunc(figures, func(g Figure) bool { return g.Case == f.Case }) }
	slices.SortStableFunc(merged, func(a, b Figure) int { return cmp.Compare(place(a), place(b)) })
	return merged
}

// WriteTable writes the report for a person to read.
func (r Report) WriteTable(w io.Writer) error {
	fmt.Fprintf(w, "MongoDB %s, %s; %d cores here; %d signals\n\n", r.MongoDB, r.Topology, r.Cores, r.Signals)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CASE\tMEASURED\tTARGET")
	for _, f := range r.Figures {
		name, measured := f.Case, rounded(f.Value)+" "+f.Unit
		if f.Aspect != "" {
			name = "  " + f.Aspect
		}
		if n := len(f.Samples); n > 0 {
			measured += fmt.Sprintf(" (median of %d, %s to %s)", n, rounded(slices.Min(f.Samples)), rounded(slices.Max(f.Samples)))
		}
		fmt.Fprintf(table, "%s\t%s\t%v\n", name, measured, f.Target)
	}
	return table.Flush()
}

func rounded(value float64) string {
	if value >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.2f", value)
}
