package gateway

import (
	"bytes"
	"net/http"
	"time"

	"github.com/signal-spindle/spindle/store"
)

type inputs struct {
	Inputs []store.Input `json:"inputs" nullable:"false"`
}

// inputs may have gigabytes to send, so it sends a long answer in parts as it reads them.
func (s *server) inputs(c *call) error {
	long := &longAnswer{w: c.w}
	err := s.sendInputs(c, long)
	if err != nil && long.begun {
		// The status has gone, and only a broken connection can now say that the answer is not whole.
		s.cfg.Logger.Warn().Err(err).Str("signal", c.id()).Msg("broke off an answer with a signal's inputs")
		panic(http.ErrAbortHandler)
	}
	return err
}

func (s *server) sendInputs(c *call, long *longAnswer) error {
	const partBytes = 256 << 10
	part, separator, asked := bytes.NewBufferString(`{"inputs":[`), "", c.question()
	sendPart := func() error {
		if err := s.mayStillRead(c, asked); err != nil {
			return err
		}
		return long.write(part.Next(part.Len()))
	}
	for input, err := range s.view(c).Inputs(c.ctx, c.id()) {
		if err != nil {
			return err
		}
		part.WriteString(separator)
		separator = ","
		if err := encodeTo(part, input); err != nil {
			return err
		}
		part.Truncate(part.Len() - len("\n"))
		if part.Len() < partBytes {
			continue
		}
		if err := sendPart(); err != nil {
			return err
		}
	}
	part.WriteString("]}\n")
	c.keepOnly(part.Cap())
	if !long.begun {
		_ = send(c.w, http.StatusOK, "application/json", part.Bytes()) // as in reply
		return nil
	}
	return sendPart()
}

// mayStillRead ends an answer, which can take hours, once its token has gone or has other queues.
func (s *server) mayStillRead(c *call, asked question) error {
	if err := s.reauthorize(c); err != nil || c.question() == asked {
		return err
	}
	return codeForbidden.problem("the token's queues have changed: ask again")
}

// A longAnswer is a 200 whose length is not known when it begins. Its client has as long to
// read each few megabytes as it would for a whole answer, so a slow one cannot keep its room for ever.
type longAnswer struct {
	w     http.ResponseWriter
	begun bool
	// timeLeft is how long the next bytesLeft may wait for the client.
	timeLeft  time.Duration
	bytesLeft int
}

func (a *longAnswer) write(part []byte) error {
	if !a.begun {
		describeAnswer(a.w.Header(), "application/json")
		a.begun = true
	}
	if a.bytesLeft <= 0 {
		a.timeLeft, a.bytesLeft = writeTimeout, 8*mebibyte
	}
	began := time.Now()
	_ = http.NewResponseController(a.w).SetWriteDeadline(began.Add(a.timeLeft))
	_, err := a.w.Write(part)
	a.timeLeft, a.bytesLeft = a.timeLeft-time.Since(began), a.bytesLeft-len(part)
	return err
}
