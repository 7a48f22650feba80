package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/gateway/internal/auth"
	"github.com/signal-spindle/spindle/internal/wire"
)

// A call is one request to a route, from its admission to its reply.
type call struct {
	w http.ResponseWriter
	r *http.Request
	// ctx ends if the client goes away.
	ctx       context.Context
	principal auth.Principal
	query     wire.Values
	body      []byte

	// class is set once the call has one of its slots.
	class *class
	// bytes is the memory that the call uses, and paid how much of that it has taken from its class.
	bytes, paid int64
}

// begin admits the call and reads its input, cheapest refusals first.
func (c *call) begin(rt route) (err error) {
	c.query, err = wire.ParseQuery(c.r.URL.RawQuery, rt.params)
	if err != nil {
		return err
	}
	if err := admit(c.ctx, rt.class.slots, 1, rt.class.name); err != nil {
		return err
	}
	c.class = rt.class
	if rt.takes != nil {
		c.body, err = c.readBody()
		if err == nil && len(c.body) == 0 && !rt.bodyOptional {
			return invalid("body", "is empty: it must be JSON")
		}
	}
	return err
}

func (c *call) leave() {
	if c.class != nil {
		c.class.memory.Release(c.paid)
		c.class.slots.Release(1)
	}
}

// charge counts n more bytes against the class. It never waits, because calls that
// each had a part of what they need could wait for one another for ever.
func (c *call) charge(n int) error {
	c.bytes += int64(n)
	if due := c.bytes - freeBytes - c.paid; due > 0 {
		if !c.class.memory.TryAcquire(due) {
			return overloaded("large " + c.class.name)
		}
		c.paid += due
	}
	return nil
}

// meteredBody charges for bytes as they arrive, so merely announcing a large body takes nothing.
type meteredBody struct{ *call }

func (b meteredBody) Read(p []byte) (int, error) {
	n, err := b.r.Body.Read(p)
	if err := b.charge(n); err != nil {
		return n, err
	}
	return n, err
}

// readBody ignores Content-Type: scripts seldom set it, and the body can only be JSON.
func (c *call) readBody() ([]byte, error) {
	limit := c.class.maxBody
	if encoding := c.r.Header.Get("Content-Encoding"); encoding != "" && !strings.EqualFold(encoding, "identity") {
		return nil, codeEncoding.problem("the Content-Encoding %.40q is not supported: send plain JSON", encoding)
	}
	var body []byte
	var err error
	if c.r.ContentLength <= limit {
		body, err = io.ReadAll(io.LimitReader(meteredBody{c}, limit+1))
	}
	if p, ok := errors.AsType[*problem](err); ok {
		return nil, p
	}
	switch {
	case max(c.r.ContentLength, int64(len(body))) > limit:
		return nil, codeTooLarge.problem("the body is larger than the limit of %d MiB", limit/mebibyte)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, codeSlowBody.problem("the body did not arrive within %v", readTimeout)
	case err != nil:
		return nil, invalid("body", "was cut short: %v", err)
	}
	body = bytes.Trim(bytes.TrimPrefix(body, []byte("\ufeff")), " \t\r\n")
	if bytes.ContainsRune(body[:min(len(body), 4)], 0) {
		return nil, invalid("body", "is UTF-16 or not text: send it as UTF-8")
	}
	return body, nil
}

// reply answers with v. A client that does not take the answer is not an error.
func reply[T any](c *call, status int, v T) error {
	body, err := encode(v)
	if err == nil {
		_ = send(c.w, status, "application/json", body)
	}
	return err
}

// encode leaves a payload as it was submitted, but for the space between its tokens.
func encode[T any](v T) ([]byte, error) {
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return nil, codeInternal.problem("cannot write the answer as JSON: %v", err)
	}
	return body.Bytes(), nil
}

// send writes a whole answer. After an error, the client cannot have got all of it.
func send(w http.ResponseWriter, status int, contentType string, body []byte) error {
	header := w.Header()
	header.Set("Content-Type", contentType)
	header.Set("Content-Length", strconv.Itoa(len(body)))
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff") // payloads hold unescaped markup

	controller := http.NewResponseController(w)
	_ = controller.SetWriteDeadline(time.Now().Add(writeTimeout))
	w.WriteHeader(status)
	if _, err := w.Write(body); err != nil {
		return err
	}
	return controller.Flush()
}
