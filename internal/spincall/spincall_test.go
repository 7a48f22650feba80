package spincall

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t *testing.T, s *Server, answer Answerer) *Session {
	t.Helper()
	session, err := s.Open(answer)
	require.NoError(t, err)
	t.Cleanup(s.CloseIdle)
	return session
}

func dial(t *testing.T, session *Session) *Client {
	t.Helper()
	client, err := Dial(session.Variable())
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func says(text string) Answerer {
	return func(_ context.Context, req Request, _ Caller) Reply {
		return Reply{Warning: text, Stdout: req.JSON}
	}
}

func TestASecretLeadsOnlyToItsOwnSessionWhileThatIsOpen(t *testing.T) {
	server := NewServer(10)
	first, second := open(t, server, says("first")), open(t, server, says("second"))
	data := bytes.Repeat([]byte{0xff}, MaxDataBytes)
	for want, session := range map[string]*Session{"first": first, "second": second} {
		reply, err := dial(t, session).Ask(Request{JSON: data})
		require.NoError(t, err)
		assert.Equal(t, want, reply.Warning)
		assert.True(t, bytes.Equal(data, reply.Stdout))
	}

	for _, session := range []*Session{first, second} { // with the socket still there, and then without it
		early := dial(t, session)
		session.Close()
		server.CloseIdle()
		_, err := Dial(session.Variable())
		assert.ErrorContains(t, err, "is over")
		_, err = early.Ask(Request{})
		assert.ErrorContains(t, err, "is over")
	}
}

func TestAStepLearnsThatItsCallerOrItsSessionHasGone(t *testing.T) {
	lost := make(chan error, 2)
	session := open(t, NewServer(10), func(_ context.Context, _ Request, caller Caller) Reply {
		_, err := caller.Run()
		lost <- err
		return Reply{}
	})
	for _, end := range []func(*Client){(*Client).Close, func(*Client) { session.Close() }} {
		client := dial(t, session)
		reply, err := client.Ask(Request{Verb: Step})
		require.NoError(t, err)
		require.True(t, reply.Run)
		end(client)
		assert.Error(t, <-lost)
	}
}

func TestDataOfAnyLengthGoesBothWays(t *testing.T) {
	session := open(t, NewServer(10), func(_ context.Context, _ Request, caller Caller) Reply {
		data, err := io.ReadAll(caller)
		assert.NoError(t, err)
		_, err = caller.Write(data)
		assert.NoError(t, err)
		return Reply{Warning: "done"}
	})
	defer session.Close()
	for _, size := range []int{0, 1, partBytes, 2*maxHeldBytes + 1} {
		data := make([]byte, size)
		_, _ = rand.Read(data)
		var printed bytes.Buffer
		reply, err := dial(t, session).Exchange(Request{}, data, &printed)
		require.NoError(t, err)
		assert.Equal(t, "done", reply.Warning)
		assert.True(t, bytes.Equal(data, printed.Bytes()), size)
	}
}

func TestACallersDeathIsNotTheEndOfItsData(t *testing.T) {
	read := make(chan error, 1)
	session := open(t, NewServer(10), func(_ context.Context, _ Request, caller Caller) Reply {
		_, err := io.ReadAll(caller)
		read <- err
		return Reply{}
	})
	defer session.Close()
	client := dial(t, session)
	_, err := client.Ask(Request{Verb: FollowUp})
	require.NoError(t, err)
	require.NoError(t, send(client.conn, Part{Data: []byte("{}")}))
	_, err = client.reply()
	require.NoError(t, err)
	client.Close()
	err = <-read
	assert.ErrorContains(t, err, "left before")
	assert.NotErrorIs(t, err, io.EOF)
}

func TestWhatASessionHoldsIsBounded(t *testing.T) {
	session := open(t, NewServer(2), says(""))
	defer session.Close()
	first, _ := dial(t, session), dial(t, session)
	_, err := Dial(session.Variable())
	assert.ErrorContains(t, err, "no more calls at once")

	require.NoError(t, binary.Write(first.conn, binary.BigEndian, uint32(1<<31)))
	_, err = first.reply()
	assert.ErrorContains(t, err, "a message is 2147483648 bytes long")
}

func TestASilentConnectionDoesNotHoldUpTheEnd(t *testing.T) {
	session := open(t, NewServer(10), says(""))
	_, address, _ := strings.Cut(session.Variable(), ":")
	silent, err := net.Dial("unix", address)
	require.NoError(t, err)
	defer silent.Close()
	dial(t, session) // so the first has been accepted
	session.Close()
	session.server.CloseIdle()
	_, err = silent.Read(make([]byte, 1))
	assert.Error(t, err)
}

// BenchmarkUnusedSession measures what a command pays if it never calls.
func BenchmarkUnusedSession(b *testing.B) {
	server := NewServer(1)
	defer server.CloseIdle()
	for b.Loop() {
		session, err := server.Open(nil)
		require.NoError(b, err)
		session.Close()
	}
}
