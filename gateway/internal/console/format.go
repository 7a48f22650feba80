package console

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"html/template"
	"math"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// funcs return plain strings, never [template.HTML], so all of them are escaped.
func (c *Console) funcs(mayOperate bool) template.FuncMap {
	return template.FuncMap{
		"root":       c.cfg.Public.EscapedPath,
		"mayOperate": func() bool { return mayOperate },

		"text":      text.Escape,
		"lines":     lines,
		"suspected": wire.WhySuspected,
		"brief":     brief,
		"ago":       func(t time.Time) string { return text.Ago(t, c.now()) },
		"due":       c.due,
		"stamp":     func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
		"clock":     clock,
		"wait":      func(d store.Duration) time.Duration { return time.Duration(d).Round(time.Second) },
		"number":    number,
		"count":     text.Count[int],
		"percent":   percent,
		"dated":     dated,
		"span":      func(d store.Duration) string { return text.Duration(time.Duration(d)) },
		"matches":   matches,
		"gist":      wire.Gist,
		"excerpt":   excerpt,
		"join":      func(names []string) string { return strings.Join(names, ", ") },
		"labelLink": labelLink,
		"phases":    store.Phases,
		"link":      link,
		"path":      signalPath,
		"last":      lastAttempt,

		"title":          wire.Caption,
		"progress":       wire.Progress,
		"snoozed":        func(s store.Signal) bool { return wire.Snoozed(s, c.now()) },
		"doubt":          wire.Doubt,
		"sentence":       sentence,
		"nameSteps":      wire.NameSteps,
		"reruns":         wire.Reruns,
		"stepsRerun":     wire.StepsRerun,
		"stepToken":      stepToken,
		"stepTone":       func(state wire.StepState) string { return stepTones[state] },
		"undecidedSteps": undecidedSteps,
		"canRestart":     canRestart,

		"awaitsApproval": awaitsApproval,
		"awaited":        wire.Awaited,
		"recurrence":     wire.Recurrence,

		"verbsInBulk": verbsInBulk,
		"verbsForAny": verbsForAny,
		"actionOn":    actionOn,
	}
}

// stepTones are classes of the stylesheet.
var stepTones = map[wire.StepState]string{
	wire.StepFinished: "good", wire.StepSettled: "good", wire.StepBegun: "Processing", wire.StepInDoubt: "warn",
}

// due tells of a time that is meant to lie ahead. One that has just passed may only be a cached one.
func (c *Console) due(t time.Time) string {
	if left := t.Sub(c.now()); left < time.Second && left > -2*cacheFor {
		return "now"
	}
	return text.Ago(t, c.now())
}

// dated is for wherever a time stands alone.
func dated(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" }

func clock(t time.Time) string { return t.UTC().Format(time.TimeOnly) }

// lines keeps the shape of a stack trace, and spells out any other control character.
func lines(s string) string {
	return text.EscapeLines(strings.NewReplacer("\r\n", "\n", "\t", "    ").Replace(s))
}

// brief fits text into a table's cell.
func brief(s string) string {
	const limit = 120
	s = strings.Join(strings.Fields(s), " ")
	if len(s) > limit {
		s = strings.ToValidUTF8(s[:limit], "") + "…"
	}
	return text.Escape(s)
}

// excerpt is empty for a payload that says nothing.
func excerpt(payload json.RawMessage, around string) string {
	line := wire.Excerpt(payload, around)
	if line == "{}" {
		return ""
	}
	return text.Escape(line)
}

// matches words a count, such as "at least 1,200 signals".
func matches(count store.Count, noun string) string {
	if count.Signals != 1 {
		noun += "s"
	}
	if count.AtLeast {
		return "at least " + number(count.Signals) + " " + noun
	}
	return number(count.Signals) + " " + noun
}

// sentence gives an error's message a capital and a full stop.
func sentence(text string) string { return strings.ToUpper(text[:1]) + text[1:] + "." }

// number groups the digits of a count.
func number(n int64) string {
	digits := strconv.FormatInt(n, 10)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

func percent(ratio float64) string {
	// A threshold of zero is given as the smallest positive ratio.
	if ratio > math.SmallestNonzeroFloat64 && ratio < 0.0001 {
		return "<0.01%"
	}
	return strings.TrimSuffix(strings.TrimRight(strconv.FormatFloat(100*ratio, 'f', 2, 64), "0"), ".") + "%"
}

// link adds names and values, in turn, to a path. It leaves out the empty ones.
func link(path string, pairs ...string) string {
	query := wire.Values{}
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			query[pairs[i]] = pairs[i+1]
		}
	}
	return query.At(path)
}

func labelLink(name, value string) string {
	return wire.FormatFilter(store.Filter{Labels: store.Labels{name: value}}).At("/signals")
}

func signalPath(id string) string { return "/signals/" + url.PathEscape(id) }

func digest(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:16])
}

const maxPayloadShown = 64 << 10

// pretty lays out the start of a payload. It never decodes a value, so numbers
// and the order of keys stay as they were sent.
func pretty(payload json.RawMessage) (text string, cut bool) {
	// Only the part that is shown gets its margins: those of a deep payload come
	// to a hundred times its size.
	var flat bytes.Buffer
	if json.Indent(&flat, payload, "", "") != nil {
		return "", false
	}
	var page strings.Builder
	depth := 0
	for line := range strings.Lines(flat.String()) {
		if line[0] == '}' || line[0] == ']' {
			depth--
		}
		page.WriteString(strings.Repeat("  ", depth) + line)
		if page.Len() > maxPayloadShown {
			return lines(strings.ToValidUTF8(page.String()[:maxPayloadShown], "")), true
		}
		if strings.HasSuffix(line, "{\n") || strings.HasSuffix(line, "[\n") {
			depth++
		}
	}
	return lines(strings.TrimSpace(page.String())), false
}
