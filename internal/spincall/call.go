package spincall

import (
	"fmt"
	"io"
	"net"
	"slices"
)

// A Caller is the process that is making a call. An error from it means that it has died.
type Caller interface {
	// Run has it run its step's command.
	Run() (Ending, error)
	// Reader gives what it has to send besides its [Request]. Only if all of that came is the error [io.EOF].
	io.Reader
	// Writer prints on its standard output, and waits while that is not read.
	io.Writer
}

// A call is a connection that has given its session's secret.
type call struct {
	*Session
	conn net.Conn
	// held is its share of the session's memory.
	held int64
	// unread is what is left of the caller's last Part, and ended says that no other follows.
	unread []byte
	ended  bool
}

func (c *call) serve() Reply {
	req, err := prompt[Request](c, Reply{})
	if err != nil {
		return Reply{Error: fmt.Sprint("the worker cannot read the call: ", err)}
	}
	return c.answer(c.ctx, req, c)
}

func (c *call) Run() (Ending, error) { return prompt[Ending](c, Reply{Run: true}) }

func (c *call) Read(p []byte) (int, error) {
	for len(c.unread) == 0 {
		if c.ended {
			return 0, io.EOF
		}
		c.release()
		part, err := prompt[Part](c, Reply{Send: true})
		if err != nil {
			// It is not wrapped: the connection's io.EOF would pass for the end of the data.
			return 0, fmt.Errorf("the caller left before it had sent everything: %s", err.Error())
		}
		c.unread, c.ended = part.Data, part.Last
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *call) Write(p []byte) (n int, err error) {
	for part := range slices.Chunk(p, partBytes) {
		if err := send(c.conn, Reply{Stdout: part, More: true}); err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, nil
}

func (c *call) release() {
	c.memory.Release(c.held)
	c.held = 0
}

// prompt sends a reply, and reads the caller's next message once there is memory for it.
func prompt[M Request | Ending | Part](c *call, with Reply) (none M, err error) {
	if err := send(c.conn, with); err != nil {
		return none, err
	}
	size, err := readSize(c.conn, maxMessageBytes)
	if err != nil {
		return none, err
	}
	if err := c.memory.Acquire(c.ctx, int64(size)); err != nil {
		return none, err
	}
	c.held += int64(size)
	return readBody[M](c.conn, size)
}
