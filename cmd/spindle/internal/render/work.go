package render

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// How much of what spins have stored is shown, unless all is asked for.
const (
	stepsShown  = 50
	resultWidth = 60
	linesShown  = 50
	bytesShown  = 4 << 10
)

// section gives a title and its indented body, or nothing if that is empty.
func section(title, body string) string {
	if body == "" {
		return ""
	}
	return "\n" + title + "\n" + indent(body, "  ")
}

func labels(all store.Labels) string {
	var b strings.Builder
	for _, name := range slices.Sorted(maps.Keys(all)) {
		b.WriteString(text.Escape(name+"="+all[name]) + "\n")
	}
	return b.String()
}

// work tells what the spins of s have stored.
func work(s store.Signal, now time.Time, full bool) string {
	value := func(raw json.RawMessage) string {
		if full {
			return pretty(raw)
		}
		return start(pretty(raw), len(raw))
	}
	output := value(s.Output)
	if s.OutputDropped != "" {
		output = text.Escape("dropped: " + s.OutputDropped)
	}
	return section("Steps", steps(s, now, full)) +
		section("Checkpoint", value(s.Checkpoint)) +
		section("Output", output) +
		section("Log", text.EscapeLines(strings.ReplaceAll(s.Log, "\r\n", "\n")))
}

// Output gives a signal's output whole, or says why it was dropped. It is empty if there was none.
func Output(output json.RawMessage, dropped string) string {
	if dropped != "" {
		return text.Escape("The output was dropped: " + dropped)
	}
	return strings.TrimSuffix(pretty(output), "\n")
}

func steps(s store.Signal, now time.Time, full bool) string {
	most := stepsShown
	if full {
		most = 0
	}
	shown, omitted := wire.Steps(s, most)
	if len(shown) == 0 {
		return ""
	}
	t := table{columns: []column{{title: "#", number: true}, {title: "STEP"}, {title: "ONCE", spare: 1}, {title: "STATE"}, {title: "WHEN", spare: 1}, {title: "RESULT", spare: 1}}}
	for _, step := range shown {
		var once, when string
		if step.Once {
			once = "once"
		}
		if !step.FinishedAt.IsZero() {
			when = text.Ago(step.FinishedAt, now)
		}
		result := oneLine(step.Result)
		if step.ResultDropped != "" {
			result = "dropped: " + step.ResultDropped
		} else if !full {
			result = cut(result, resultWidth)
		}
		t.add(strconv.Itoa(step.Number), step.Name, once, string(step.State), when, result)
	}
	if omitted > 0 {
		return t.text(0) + fmt.Sprintf("… after %s, which --full shows.", text.Count(omitted, "earlier step"))
	}
	return t.text(0)
}

// oneLine gives JSON without the space between its tokens. It is not escaped.
func oneLine(raw json.RawMessage) string {
	var compact bytes.Buffer
	if json.Compact(&compact, raw) != nil {
		return string(raw)
	}
	return compact.String()
}

// pretty lays JSON out, and escapes it. It is empty if raw is.
func pretty(raw json.RawMessage) string {
	if laidOut, err := encode(raw, "  "); len(raw) > 0 && err == nil {
		return string(laidOut)
	}
	return text.Escape(string(raw))
}

// start cuts the text of a value of this size to about a screenful, and says so if it does.
func start(whole string, size int) string {
	lines := strings.SplitAfterN(whole[:min(len(whole), bytesShown)], "\n", linesShown+1)
	kept := strings.ToValidUTF8(strings.Join(lines[:min(len(lines), linesShown)], ""), "")
	if kept == whole {
		return whole
	}
	return fmt.Sprintf("%s\n… the start of %s; --full shows all.", strings.TrimRight(kept, "\n"), text.Count(size, "byte"))
}
