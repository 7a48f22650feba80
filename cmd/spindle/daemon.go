package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/monitor"
	"github.com/signal-spindle/spindle/store"
)

// A service is what a daemon runs.
type service struct {
	run func(context.Context) error
	// ready, if set, can fail the readiness probe while the database is sound.
	ready func() error
}

// daemon is withStore for a process that runs until it is signalled. Its metrics
// and probes, on defaultListen unless the settings say otherwise, outlast its drain.
func (a *app) daemon(ctx context.Context, defaultListen string, build func(*store.Store) (service, error)) error {
	outliveClosedOutput()
	if os.Getpid() == 1 {
		go reapOrphans()
	}
	err := a.withStore(ctx, func(st *store.Store) error {
		svc, err := build(st)
		if err != nil {
			return err
		}
		listener, err := a.settings.ListenForMetrics(defaultListen)
		if err != nil {
			return err
		}
		group, running := errgroup.WithContext(ctx)
		serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
		if listener != nil {
			a.log.Info().Stringer("address", listener.Addr()).Msg("serving metrics")
			group.Go(func() error { return monitor.Serve(serving, listener, a.registry, svc.readiness(st)) })
		}
		group.Go(func() error {
			defer stopServing()
			return svc.run(running)
		})
		return group.Wait()
	})
	return unlessInterrupted(ctx, err)
}

func (svc service) readiness(st *store.Store) func(context.Context) error {
	return func(ctx context.Context) error {
		if svc.ready != nil {
			if err := svc.ready(); err != nil {
				return err
			}
		}
		return st.Ping(ctx)
	}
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
