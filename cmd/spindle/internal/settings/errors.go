package settings

import (
	"errors"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"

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

// Explain rewords an error from checking a config or opening the store, for
// someone who knows the variables and not the Go fields.
func (s *Settings) Explain(err error) error {
	if bad, ok := errors.AsType[*store.InvalidError](err); ok {
		reason := bad.Reason
		if bad.Related != "" {
			reason = strings.Replace(reason, bad.Related, s.label(bad.Related), 1)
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

// lastError gives the root cause, such as "connection refused", of the driver's last
// failure to reach a server. It is empty if the driver has recorded none.
func lastError(err error) string {
	selection, _ := errors.AsType[topology.ServerSelectionError](err)
	for _, server := range selection.Desc.Servers {
		for cause := server.LastError; cause != nil; cause = errors.Unwrap(cause) {
			if errors.Unwrap(cause) == nil {
				return " (" + cause.Error() + ")"
			}
		}
	}
	return ""
}
