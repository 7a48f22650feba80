package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/garbage"
	"github.com/signal-spindle/spindle/cmd/spindle/internal/monitor"
	"github.com/signal-spindle/spindle/store"
)

// A daemon is a process that runs until it is signalled. It starts during an outage too.
type daemon struct {
	app *app
	// opened is closed once store is set.
	opened chan struct{}
	store  *store.Store
	// ready, if set, can fail the readiness probe while the database is sound.
	ready atomic.Pointer[func() error]
}

// runDaemon calls run, which opens the store. The metrics and probes, on defaultListen
// unless the settings say otherwise, are served from before that until after the drain.
func (a *app) runDaemon(ctx context.Context, defaultListen string, run func(context.Context, *daemon) error) error {
	outliveClosedOutput()
	garbage.Bound()
	if os.Getpid() == 1 {
		go reapOrphans()
	}
	if _, err := a.settings.Store(); err != nil {
		return err
	}
	listener, err := a.settings.ListenForMetrics(defaultListen)
	if err != nil {
		return err
	}
	d := &daemon{app: a, opened: make(chan struct{})}
	group, running := errgroup.WithContext(ctx)
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	if listener != nil {
		a.log.Info().Stringer("address", listener.Addr()).Msg("serving metrics")
		group.Go(func() error { return monitor.Serve(serving, listener, a.registry, d.checkReadiness) })
	}
	group.Go(func() error {
		defer stopServing()
		return run(running, d)
	})
	err = group.Wait()
	if d.store != nil {
		a.closeStore(ctx, d.store)
	}
	return unlessInterrupted(ctx, err)
}

// openStore waits for as long as the database is away. Call it once.
func (d *daemon) openStore(ctx context.Context) (*store.Store, error) {
	st, err := d.app.openStore(ctx, func() bool { return true })
	if err == nil {
		d.store = st
		close(d.opened)
	}
	return st, err
}

func (d *daemon) checkReadiness(ctx context.Context) error {
	select {
	case <-d.opened:
	case <-ctx.Done():
		return ctx.Err()
	}
	if ready := d.ready.Load(); ready != nil {
		if err := (*ready)(); err != nil {
			return err
		}
	}
	return d.store.Ping(ctx)
}

// unlessInterrupted forgives a daemon for being stopped before it had started.
func unlessInterrupted(ctx context.Context, err error) error {
	if errors.Is(err, context.Cause(ctx)) {
		return nil
	}
	return err
}

// outliveClosedOutput makes a write to a closed pipe an error, which loses a line of the
// log. Otherwise Go would end the process there, with no drain.
func outliveClosedOutput() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }

// reapOrphans does the duty of process 1, which in a container gets every orphan. A
// daemon needs the exit status of none of its own children.
func reapOrphans() {
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, syscall.SIGCHLD)
	for {
		if pid, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); pid <= 0 && !errors.Is(err, syscall.EINTR) {
			<-ended
		}
	}
}
