package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// addFilterFlags gives cmd a flag for each filter. Once the flags are parsed, the
// function that it returns gives those that were set.
func addFilterFlags(cmd *cobra.Command) (given func() wire.Values) {
	values, booleans := wire.Values{}, map[string]*bool{}
	for _, field := range wire.FilterFields {
		name, param := wire.FlagName(field.Name), field.Param()
		if param.Kind == wire.KindBoolean {
			booleans[field.Name] = cmd.Flags().BoolP(name, field.Shorthand, false, field.Usage)
			continue
		}
		cmd.Flags().VarP(&textFlag{set: func(text string) error { return values.Add(param, text) }}, name, field.Shorthand, field.Usage)
	}
	_ = cmd.RegisterFlagCompletionFunc("phase", completePhases) // fails only for a flag that does not exist
	return func() wire.Values {
		for name, set := range booleans {
			if *set {
				values[name] = "true"
			}
		}
		return values
	}
}

// A textFlag passes each value that it is given to set.
type textFlag struct {
	set   func(text string) error
	given []string
}

func (f *textFlag) Type() string { return "string" }

// String is empty if any value was, so that [app.start] refuses the flag.
func (f *textFlag) String() string {
	if slices.Contains(f.given, "") {
		return ""
	}
	return strings.Join(f.given, ",")
}

func (f *textFlag) Set(text string) error {
	f.given = append(f.given, text)
	return f.set(text)
}

// completePhases completes the last of a list of phases, in the letter case begun.
func completePhases(_ *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	last := typed[strings.LastIndex(typed, ",")+1:]
	var completions []cobra.Completion
	for _, phase := range store.Phases() {
		if name := string(phase); len(last) <= len(name) && strings.EqualFold(name[:len(last)], last) {
			completions = append(completions, typed+name[len(last):])
		}
	}
	return completions, cobra.ShellCompDirectiveNoFileComp
}
