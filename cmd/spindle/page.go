package main

import (
	"github.com/spf13/pflag"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/wire"
)

// pageFlags are those of a command that lists things, newest first.
type pageFlags struct {
	limit  int
	after  string
	asJSON bool
}

func (f *pageFlags) add(flags *pflag.FlagSet, things string) {
	flags.IntVar(&f.limit, "limit", defaults.PageSize, "list `N` "+things+" at most; 0 lists all")
	flags.StringVar(&f.after, "after", "", "go on from the `BOOKMARK` that an earlier list gave")
	flags.BoolVar(&f.asJSON, "json", false, "print a JSON array")
}

func (f *pageFlags) check() error {
	if f.limit < 0 {
		return usage("--limit must be 0 or more, not %d", f.limit)
	}
	f.after = wire.ID(f.after)
	return nil
}

func (f *pageFlags) full(listed int) bool { return f.limit > 0 && listed >= f.limit }

// pageSize is how many to ask the store for next.
func (f *pageFlags) pageSize(listed int) int {
	const most = 1000
	if f.limit == 0 {
		return most
	}
	return min(f.limit-listed, most)
}
