package gateway

import (
	"context"
	"errors"
	"net"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/store"
)

// OpenAndServe is [New] and [Gateway.Serve] for a database that may be away. It answers
// on listener at once, as a gateway does in an outage, while open waits for the store.
// If open fails, OpenAndServe returns its error. The caller closes the store afterwards.
func OpenAndServe(ctx context.Context, listener net.Listener, cfg Config, open func(context.Context) (*store.Store, error)) error {
	g, err := newGateway(nil, cfg)
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	group, running := errgroup.WithContext(ctx)
	s := newServer(running, g)
	s.opened = make(chan struct{})
	group.Go(func() error { return s.serve(listener) })
	group.Go(func() (err error) {
		g.store, err = open(running)
		if err == nil {
			close(s.opened)
		} else if ctx.Err() != nil {
			return nil
		}
		return err
	})
	return group.Wait()
}

var errNotOpen = codeStorage.problem("the gateway has not reached its database yet, and did nothing: try again")

// awaitStore returns nil once s.store may be used. It waits a moment, so that a gateway
// whose database is there refuses nothing while it starts.
func (s *server) awaitStore(ctx context.Context) error {
	if s.opened == nil {
		return nil
	}
	select {
	case <-s.opened:
		return nil
	default:
	}
	select {
	case <-s.opened:
		return nil
	case <-time.After(admissionWait):
	case <-ctx.Done():
	case <-s.running.Done():
	}
	return errNotOpen
}

func (s *server) ping(ctx context.Context) error {
	if err := s.awaitStore(ctx); err != nil {
		return err
	}
	return s.store.Ping(ctx)
}
