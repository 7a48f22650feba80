// Package demo shows a fleet losing a worker and no signal, and then a schedule, an approval,
// a join, a chain and a limit. It tells only what it has read from the database or the metrics,
// and fails if that is not the story.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/dev"
	"github.com/signal-spindle/spindle/cmd/spindle/internal/settings"
	"github.com/signal-spindle/spindle/internal/mongod"
	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/store"
)

// Config says where a demo runs. It has no database to set: the demo makes its own.
type Config struct {
	// Program is the spindle binary, which the workers run. Name is how the user called it.
	Program, Name string
	// Environ is passed on to the workers, less Spindle's own variables.
	Environ []string
	// Flags may choose the listening addresses, which are free ports otherwise.
	Flags []settings.Flag
	// Port is the database's, and 0 picks a free one.
	Port int
	// Stay keeps everything running after the story, until the context ends.
	Stay bool

	Stdout, Stderr io.Writer
	// Width is what tables must fit, or 0.
	Width  int
	Logger zerolog.Logger
}

// environment shortens the timings, so that the story takes seconds. It logs no warnings, since one spin is meant to fail.
var environment = []string{
	"SPINDLE_HEARTBEAT=1s", "SPINDLE_RECLAIM_AFTER=6s", "SPINDLE_ACK_TIMEOUT=2s", "SPINDLE_SWEEP_EVERY=500ms",
	"SPINDLE_LISTEN=127.0.0.1:0", "SPINDLE_LOG_LEVEL=error",
}

// Run tells the story, on a database that it removes afterwards.
func Run(ctx context.Context, cfg Config) (err error) {
	set, err := settings.Load(append(slices.Clone(environment), "SPINDLE_METRICS_LISTEN=127.0.0.1:0"), cfg.Flags...)
	if err != nil {
		return err
	}
	if set.MetricsListen == settings.MetricsOff {
		return errors.New("the demo reads its alert from the metrics, so they cannot be off")
	}
	dir, err := os.MkdirTemp("", "spindle-demo-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	fmt.Fprintln(cfg.Stdout, "Starting a throw-away MongoDB, a distributor and a gateway.")
	stack := dev.Config{Settings: set, Logger: cfg.Logger, Mongo: mongod.Config{Dir: dir, Port: cfg.Port, Progress: cfg.Stderr}}
	return dev.Run(ctx, stack, func(ctx context.Context, stack *dev.Stack) (err error) {
		d := &demo{Config: cfg, settings: set, stack: stack, began: time.Now(), told: map[string]bool{}}
		inherited := slices.DeleteFunc(slices.Clone(cfg.Environ), func(v string) bool { return strings.HasPrefix(v, settings.Prefix) })
		d.fleet = fleet{program: cfg.Program, stderr: cfg.Stderr, env: slices.Concat(inherited, environment, []string{"SPINDLE_MONGO_URI=" + stack.URI})}
		defer func() { err = errors.Join(err, d.fleet.stop()) }()

		scenes := []func(context.Context) error{
			d.submit, d.startFleet, d.kill, d.alert, d.finish, d.tally,
			d.schedule, d.approval, d.join, d.chain, d.limit,
		}
		for _, scene := range scenes {
			if err := scene(ctx); err != nil {
				return fmt.Errorf("the demo did not finish: %w", err)
			}
		}
		d.close(ctx)
		return nil
	})
}

type demo struct {
	Config
	settings *settings.Settings
	stack    *dev.Stack
	fleet    fleet
	began    time.Time

	records, created int
	// signals is the latest look at the database, and lost is what the victim held.
	signals, lost []store.Signal
	// told has the signals whose completion has been told.
	told map[string]bool
}

func (d *demo) say(format string, args ...any) {
	fmt.Fprintf(d.Stdout, "%5.1fs  %s\n", time.Since(d.began).Seconds(), fmt.Sprintf(format, args...))
}

func (d *demo) detail(format string, args ...any) {
	fmt.Fprintf(d.Stdout, "%10s%s\n", "", fmt.Sprintf(format, args...))
}

// patience bounds each wait. It is far more than any should take.
const patience = 40 * time.Second

// until keeps reading the signals, and telling of those that complete, until happened says so.
func (d *demo) until(ctx context.Context, what string, happened func() bool) error {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("it did not happen in %v", patience))
	defer cancel()
	for {
		err := errors.Join(d.look(ctx), d.fleet.check())
		if err == nil && happened() {
			return nil
		}
		if ctx.Err() == nil && err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		if !pace.Sleep(ctx, 100*time.Millisecond) {
			return fmt.Errorf("waiting for %s: %w", what, context.Cause(ctx))
		}
	}
}

func (d *demo) look(ctx context.Context) error {
	page, err := d.stack.Store.List(ctx, store.Filter{}, "", d.records)
	if err != nil {
		return err
	}
	d.signals = page.Signals
	for _, s := range d.signals {
		if s.Phase == store.Completed && !d.told[s.ID] {
			d.told[s.ID] = true
			d.say("  %s completed %s", s.ClaimedBy, describe(s))
		}
	}
	return nil
}

// where returns those of the latest signals that match.
func (d *demo) where(match func(store.Signal) bool) []store.Signal {
	return slices.DeleteFunc(slices.Clone(d.signals), func(s store.Signal) bool { return !match(s) })
}

func describe(s store.Signal) string {
	switch seen := s.Deduplication.OccurrenceCount; {
	case s.Schedule != "":
		return fmt.Sprintf("%s (the tick of %s UTC)", s.Schedule, s.ScheduledFor.UTC().Format(time.TimeOnly))
	case s.AtMostOnce:
		return s.Fingerprint + " (at most once)"
	case s.Attempt > 1:
		return fmt.Sprintf("%s (attempt %d)", s.Fingerprint, s.Attempt)
	case s.Storm.IsStorm:
		return fmt.Sprintf("%s (a storm of %d)", s.Fingerprint, seen)
	case seen > 1:
		return fmt.Sprintf("%s (%s)", s.Fingerprint, text.Count(seen, "occurrence"))
	}
	return s.Fingerprint
}

func (d *demo) close(ctx context.Context) {
	if !d.Stay {
		fmt.Fprintf(d.Stdout, "\nTo browse the console afterwards:  %s\nTo run your own handler:           %s\n",
			dev.Paste(d.Name, "dev", "--demo", "--stay"), dev.Paste(d.Name, "dev", "--", "./handler.sh"))
		return
	}
	fmt.Fprintf(d.Stdout, "\nThe console stays up at %s until Ctrl-C. Or try:\n\n  %s\n",
		d.stack.ConsoleURL, dev.Paste(d.Name, "ls", "--review", "--mongo-uri", d.stack.URI))
	<-ctx.Done()
}
