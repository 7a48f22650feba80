// Package wire is how users write to Spindle and read it: in JSON, flags, URLs and
// forms. Each field of a request, each filter and each operator's action is one row
// of a table here, from which the command line, the HTTP API, its OpenAPI document and
// the console are all made. So they accept and refuse the same things.
//
// Every error is a [*store.InvalidError].
package wire

import (
	"strings"
	"time"
	"unicode"
)

// A Spelling is how the front ends name and describe a field.
type Spelling struct {
	// Name identifies it in JSON, in a URL and in a form.
	Name string
	// Doc describes it in the OpenAPI document.
	Doc string
	// Usage describes its flag. The word in back quotes stands for the value.
	Usage string
	// Shorthand is its one-letter flag, if it has one.
	Shorthand string
	// Label names it on a page.
	Label string
}

// FlagName spells a field's name as a flag: "runAt" becomes "run-at".
func FlagName(name string) string {
	if name == "labels" {
		return "label" // the flag is repeated, with one each time
	}
	var flag strings.Builder
	for _, r := range name {
		if unicode.IsUpper(r) {
			flag.WriteByte('-')
		}
		flag.WriteRune(unicode.ToLower(r))
	}
	return flag.String()
}

// Parse sets the value with this name from text, as it is typed in a flag, a URL or a form.
func Parse(name string, into Value, text string) error { return parseAt(name, into, text, time.Now()) }

func parseAt(name string, into Value, text string, now time.Time) error {
	if want := into.parse(text, now); want != "" {
		return invalid(name, "must be %s, not %.40q", want, text)
	}
	return nil
}
