package settings

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/signal-spindle/spindle/store"
)

// An Error refuses a setting, by the name of its variable.
type Error struct{ message string }

func (e *Error) Error() string { return e.message }

// label names a config's field as the user knows it.
func (s *Settings) label(field string) string {
	switch v, ok := variableOf(field); {
	case field == "Queues":
		return "--queue"
	case field == "ID":
		return "--id"
	case !ok:
		return field
	case s.flags[v.Name] != "":
		return fmt.Sprintf("--%s (%s)", s.flags[v.Name], v.Name)
	default:
		return v.Name
	}
}

// fieldOrQuote matches what may be a field's name, and passes over the user's own text.
var fieldOrQuote = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\b[A-Z][A-Za-z]+\b`)

// Explain rewords an error from checking a config or opening the store, for
// someone who knows the variables and not the Go fields.
func (s *Settings) Explain(err error) error {
	if bad, ok := errors.AsType[*store.InvalidError](err); ok {
		reason := bad.Reason
		if bad.Field != "URI" { // whose reason is the driver's prose
			rule, _, _ := strings.Cut(reason, ", not ") // what follows is the user's value
			reason = fieldOrQuote.ReplaceAllStringFunc(rule, s.label) + reason[len(rule):]
		}
		return s.refuse(bad.Field, "%s", reason)
	}
	if errors.Is(err, store.ErrUnreachable) {
		// The driver's own account is a page long, and is logged at debug level.
		return fmt.Errorf("%w at %s%s: start one with `spindle dev`, or point %s at yours",
			store.ErrUnreachable, hostsOf(s.URI), lastError(err), s.label("URI"))
	}
	return err
}

// hostsOf is the part of a connection string that holds no secret.
func hostsOf(uri string) string {
	_, rest, _ := strings.Cut(uri, "://")
	rest, _, _ = strings.Cut(rest, "?")
	hosts, _, _ := strings.Cut(rest[strings.LastIndex(rest, "@")+1:], "/")
	return hosts
}

var lastErrorPattern = regexp.MustCompile(`Last error: (.*?) }`)

// lastError picks the cause, such as "connection refused", out of the driver's
// description of the topology.
func lastError(err error) string {
	match := lastErrorPattern.FindStringSubmatch(err.Error())
	if match == nil {
		return ""
	}
	causes := strings.Split(match[1], ": ")
	return " (" + causes[len(causes)-1] + ")"
}
