package spincall

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// A Server takes the calls of many spins on one socket, which it makes when it first
// needs to. It is safe for concurrent use.
type Server struct {
	// connections bounds the descriptors that calls take.
	connections *semaphore.Weighted

	mu sync.Mutex
	// socket is set whenever a session is open.
	socket *socket
	// sessions has the open ones, by their secrets.
	sessions map[string]*Session
}

// NewServer returns a server that refuses more than maxCalls at once. It starts nothing.
func NewServer(maxCalls int) *Server {
	return &Server{connections: semaphore.NewWeighted(int64(maxCalls)), sessions: map[string]*Session{}}
}

// Open lets one command make calls, which go to answer, until the session is closed.
func (s *Server) Open(answer Answerer) (*Session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.socket == nil {
		socket, err := s.listen()
		if err != nil {
			return nil, err
		}
		s.socket = socket
	}
	session := newSession(s, rand.Text(), s.socket.listener.Addr().String(), answer)
	s.sessions[session.secret] = session
	return session, nil
}

// forget makes the session's secret worthless.
func (s *Server) forget(session *Session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sessions, session.secret)
}

// CloseIdle closes the socket, unless a session is open. The server can be used again.
func (s *Server) CloseIdle() {
	s.mu.Lock()
	socket, idle := s.socket, len(s.sessions) == 0
	if idle {
		s.socket = nil
	}
	s.mu.Unlock()
	if idle && socket != nil {
		socket.close()
	}
}

// A socket is a listener, with its connections.
type socket struct {
	listener *net.UnixListener
	// remove deletes what the listener has in the file system.
	remove func()
	// hangUp ends the connections that have not yet given a secret.
	hangUp   context.CancelFunc
	greeting sync.WaitGroup
}

func (s *Server) listen() (*socket, error) {
	address, remove, err := newAddress()
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: address, Net: "unix"})
	if err != nil {
		remove()
		return nil, err
	}
	ctx, hangUp := context.WithCancel(context.Background())
	k := &socket{listener: listener, remove: remove, hangUp: hangUp}
	k.greeting.Go(func() { s.accept(ctx, k) })
	return k, nil
}

func (k *socket) close() {
	k.hangUp()
	_ = k.listener.Close()
	k.greeting.Wait()
	k.remove()
}

const (
	// acceptAgainAfter is the pause after a failure to accept, as for want of descriptors.
	acceptAgainAfter = 50 * time.Millisecond
	// secretWithin is how long a connection may stay without giving a secret.
	secretWithin   = time.Minute
	maxSecretBytes = 128
)

var errBusy = errors.New("the worker's limit on open files allows no more calls at once: raise it, as with ulimit -n")

func (s *Server) accept(ctx context.Context, k *socket) {
	for {
		conn, err := k.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(acceptAgainAfter)
			continue
		}
		// Another user is turned away first, so as to take up nothing.
		err = checkPeer(conn)
		if err == nil && !s.connections.TryAcquire(1) {
			err = errBusy
		}
		if err != nil {
			refuse(conn, err)
			continue
		}
		k.greeting.Go(func() {
			if err := s.greet(ctx, conn); err != nil {
				refuse(conn, err)
				s.connections.Release(1)
			}
		})
	}
}

// greet hands conn over to the session whose secret it gives.
func (s *Server) greet(ctx context.Context, conn net.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, secretWithin)
	defer cancel()
	spare := context.AfterFunc(ctx, func() { _ = conn.Close() })
	secret, err := receive[string](conn, maxSecretBytes)
	spare()
	if err != nil {
		return fmt.Errorf("read the spin's secret: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	session, ok := s.sessions[secret]
	if !ok {
		return errOver
	}
	return session.take(conn)
}

// refuse does not block, since a connection has room for so short a message.
func refuse(conn net.Conn, why error) {
	_ = send(conn, Reply{Error: why.Error()})
	_ = conn.Close()
}
