package spincall

import (
	"context"
	"fmt"
	"net"
	"sync"

	"golang.org/x/sync/semaphore"
)

// An Answerer answers a session's calls, many at once. Its context ends when the session is closed.
type Answerer func(ctx context.Context, req Request, caller Caller) Reply

// A Session is one command's access to its spin.
type Session struct {
	server          *Server
	secret, address string
	answer          Answerer

	ctx    context.Context
	cancel context.CancelFunc
	calls  sync.WaitGroup
	// places counts the calls under way, and memory the bytes of their messages.
	places, memory *semaphore.Weighted
}

const (
	// maxCalls is more than a signal can have steps.
	maxCalls = 1024
	// maxHeldBytes is how much of its messages a session holds at once. The rest wait, unread.
	maxHeldBytes = 4 * maxMessageBytes
)

func newSession(server *Server, secret, address string, answer Answerer) *Session {
	ctx, cancel := context.WithCancel(context.Background())
	return &Session{
		server: server, secret: secret, address: address, answer: answer, ctx: ctx, cancel: cancel,
		places: semaphore.NewWeighted(maxCalls), memory: semaphore.NewWeighted(maxHeldBytes),
	}
}

// Variable returns the value of [Variable] that leads to the session.
func (s *Session) Variable() string { return s.secret + ":" + s.address }

// Close hangs up on the calls under way, and returns when their answerers have. Call it once.
func (s *Session) Close() {
	s.server.forget(s)
	s.cancel()
	s.calls.Wait()
}

// take serves conn, and then frees its place in the server.
func (s *Session) take(conn net.Conn) error {
	if !s.places.TryAcquire(1) {
		return fmt.Errorf("a spin can have no more than %d calls at once", maxCalls)
	}
	s.calls.Go(func() {
		defer s.server.connections.Release(1)
		defer s.places.Release(1)
		defer conn.Close()
		defer context.AfterFunc(s.ctx, func() { _ = conn.Close() })()
		c := call{Session: s, conn: conn}
		_ = send(conn, c.serve()) // a caller that has gone needs no answer
		c.release()
	})
	return nil
}
