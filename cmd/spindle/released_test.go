package main

import (
	"slices"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/bench"
	"github.com/signal-spindle/spindle/cmd/spindle/internal/send"
	"github.com/signal-spindle/spindle/cmd/spindle/internal/settings"
	"github.com/signal-spindle/spindle/internal/released"
	"github.com/signal-spindle/spindle/store"
)

func TestReleasedCommandsAndFlagsRemain(t *testing.T) {
	released.Keeps(t, "testdata/released/commands.txt", usages(new(app).rootCommand()))
}

// usages lists cmd and those below it, alone and with each flag that they take.
func usages(cmd *cobra.Command) []string {
	lines := []string{cmd.CommandPath()}
	add := func(flag *pflag.Flag) {
		value := " VALUE"
		if flag.NoOptDefVal != "" {
			value = ""
		}
		if !flag.Hidden {
			lines = append(lines, cmd.CommandPath()+" --"+flag.Name+value)
		}
		if flag.Shorthand != "" {
			lines = append(lines, cmd.CommandPath()+" -"+flag.Shorthand+value)
		}
	}
	cmd.LocalFlags().VisitAll(add)
	cmd.InheritedFlags().VisitAll(add)
	for _, sub := range cmd.Commands() {
		lines = append(lines, usages(sub)...)
	}
	return lines
}

func TestReleasedSettingsRemain(t *testing.T) {
	var names []string
	for _, v := range settings.Variables() {
		names = append(names, v.Name)
	}
	released.Keeps(t, "testdata/released/settings.txt", names)
}

func TestReleasedOutputFieldsRemain(t *testing.T) {
	names := slices.Concat(
		released.Fields[send.Result]("send"),
		released.Fields[send.Outcome]("send --wait"),
		released.Fields[store.Signal]("show"),
		released.Fields[store.Stats]("stats"),
		released.Fields[store.Summary]("retry"),
		released.Fields[bench.Report]("bench"),
	)
	for _, name := range bench.Cases() {
		names = append(names, "bench --case "+name)
	}
	released.Keeps(t, "testdata/released/output.txt", names)
}
