package spincall

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
)

// errOver is what a process gets that has outlived its spin.
var errOver = errors.New("the spin that started this process is over")

// A Client makes one call.
type Client struct{ conn net.Conn }

// Dial reaches the spin that a value of [Variable] leads to.
func Dial(variable string) (*Client, error) {
	secret, address, ok := strings.Cut(variable, ":")
	if !ok {
		return nil, fmt.Errorf("%s is not as a worker set it", Variable)
	}
	conn, err := net.Dial("unix", address)
	switch {
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.ENOENT):
		return nil, fmt.Errorf("%w, or its worker is outside this container or sandbox", errOver)
	case err != nil:
		return nil, fmt.Errorf("reach the worker: %w", err)
	}
	c := &Client{conn}
	_ = send(conn, secret) // a worker that has hung up has said why
	if _, err := c.reply(); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Ask makes the call. If the worker refuses it, the error is a [*Refusal].
func (c *Client) Ask(req Request) (Reply, error) {
	_ = send(c.conn, req) // as in Dial
	return c.reply()
}

// Exchange is [Client.Ask] for a call whose data or answer may be of any length. It sends data if the worker
// asks for it, and writes all but the last reply's Stdout to stdout.
func (c *Client) Exchange(req Request, data []byte, stdout io.Writer) (Reply, error) {
	reply, err := c.Ask(req)
	for err == nil && (reply.More || reply.Send) {
		if reply.Send {
			n := min(len(data), partBytes)
			_ = send(c.conn, Part{Data: data[:n], Last: n == len(data)}) // as in Dial
			data = data[n:]
		} else if _, err := stdout.Write(reply.Stdout); err != nil {
			return Reply{}, err
		}
		reply, err = c.reply()
	}
	return reply, err
}

// End says how the command ended that a reply asked to be run.
func (c *Client) End(ending Ending) (Reply, error) {
	_ = send(c.conn, ending) // as in Dial
	return c.reply()
}

// Close ends the call.
func (c *Client) Close() { _ = c.conn.Close() }

func (c *Client) reply() (Reply, error) {
	reply, err := receive[Reply](c.conn, maxMessageBytes)
	switch {
	case err != nil:
		return Reply{}, fmt.Errorf("the worker did not answer, as when the spin is over: %w", err)
	case reply.Error != "":
		return Reply{}, &Refusal{reply.Error, reply.Permanent}
	}
	return reply, nil
}

// A Refusal is a [Reply] that has an Error.
type Refusal struct {
	Reason string
	// Permanent says that a later spin would be refused too.
	Permanent bool
}

func (r *Refusal) Error() string { return r.Reason }
