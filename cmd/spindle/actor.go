package main

import (
	"context"
	"fmt"
	"os"
	"os/user"
	"strings"

	"github.com/spf13/pflag"

	"github.com/signal-spindle/spindle/store"
)

// An operator is whoever runs a command that changes something.
type operator struct{ reason string }

func (o *operator) addFlag(flags *pflag.FlagSet) {
	flags.StringVar(&o.reason, "reason", "", "keep this `TEXT` in the audit trail, beside your name")
}

// sign gives d its actor and its reason.
func (o *operator) sign(d store.Decision) store.Decision {
	d.Actor, d.Reason = actor(), o.reason
	return d
}

func (o *operator) act(ctx context.Context, st *store.Store, d store.Decision) (store.Report, error) {
	return st.Act(ctx, o.sign(d))
}

// actor names whoever runs the command, as user@host.
func actor() string {
	name := fmt.Sprint("uid ", os.Getuid()) // a container's user may have no name
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	host, _ := os.Hostname()
	return strings.ToValidUTF8(name+"@"+host, "?")
}
