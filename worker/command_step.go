package worker

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"unicode/utf8"

	"github.com/signal-spindle/spindle/internal/spincall"
)

// step has the caller run a step's command, unless the step has finished before.
func (c *commandCalls) step(connected context.Context, name string, once bool, run func() (spincall.Ending, error)) spincall.Reply {
	ctx, cancel := context.WithCancel(c.spinning)
	defer cancel()
	defer context.AfterFunc(connected, cancel)()

	do := Step[json.RawMessage]
	if once {
		do = StepOnce[json.RawMessage]
	}
	var ran bool
	var failure error
	result, err := do(ctx, c.spin, name, func(context.Context) (result json.RawMessage, _ error) {
		ran = true
		ended := c.trackSnooze(name)
		result, failure = resultOf(run())
		ended(failure)
		return result, failure
	})
	switch {
	case failure != nil && once && IsUncertain(err):
		return replyOf(fmt.Errorf("%w: it is in doubt, so the signal will go to review", err))
	case failure != nil:
		return spincall.Reply{} // the exit status says it all
	case err != nil:
		return replyOf(err)
	case !ran:
		return spincall.Reply{Stdout: decodeStdout(result)}
	}
	if why := c.whyDropped(name); why != "" {
		return spincall.Reply{Warning: fmt.Sprintf("the step %q is done, but its output is not kept, so a later spin will fail there: %s", name, why)}
	}
	return spincall.Reply{}
}

// whyDropped returns why a finished step's result is not stored, or "" if it is.
func (c *commandCalls) whyDropped(name string) string {
	a := c.spin.active
	if a == nil {
		return ""
	}
	a.steps.mu.Lock()
	defer a.steps.mu.Unlock()
	return a.steps.finished[name].ResultDropped
}

// exitTimedOut is how timeout(1) says that it has killed its command.
const exitTimedOut = 124

// resultOf returns what a step's function would for a command that ended so.
func resultOf(ending spincall.Ending, lost error) (json.RawMessage, error) {
	switch {
	case lost != nil:
		return nil, Uncertain(fmt.Errorf("spindle spin step died before its command had ended: %w", lost))
	case ending.Status == 0:
		return encodeStdout(ending.Stdout), nil
	}
	err := fmt.Errorf("exit status %d", ending.Status)
	if ending.Interrupted || meansKilled(ending.Status) || ending.Status == exitTimedOut {
		return nil, Uncertain(err)
	}
	return nil, err
}

// binaryStdout is the stored form of output that a JSON string cannot hold.
type binaryStdout struct {
	Base64 []byte `json:"base64"`
}

// encodeStdout returns a string, for people to read, or a [binaryStdout].
func encodeStdout(stdout []byte) json.RawMessage {
	var result bytes.Buffer
	encoder := json.NewEncoder(&result)
	encoder.SetEscapeHTML(false)
	if utf8.Valid(stdout) {
		_ = encoder.Encode(string(stdout)) // neither can fail
	} else {
		_ = encoder.Encode(binaryStdout{stdout})
	}
	return bytes.TrimSpace(result.Bytes())
}

// decodeStdout reverses encodeStdout. Null, the result of a step that an operator settled,
// is no output. Anything else is the result of a step in Go, and is printed as JSON.
func decodeStdout(result json.RawMessage) []byte {
	var text string
	if json.Unmarshal(result, &text) == nil {
		return []byte(text)
	}
	var binary binaryStdout
	if json.Unmarshal(result, &binary) == nil && binary.Base64 != nil {
		return binary.Base64
	}
	return result
}
