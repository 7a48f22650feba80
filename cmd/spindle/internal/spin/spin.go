// Package spin makes the calls of "spindle spin", from inside a command handler.
package spin

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/internal/spincall"
	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/store"
)

// A Caller is a process inside a spin.
type Caller struct {
	// Variable is its value of [spincall.Variable].
	Variable string
	Stdin    io.Reader
	Stdout   io.Writer
	Stderr   io.Writer
}

// SetOutput gives the signal the output that json holds. One that cannot be stored is only a warning.
func (c Caller) SetOutput(json io.Reader) error {
	output, err := readJSON("the output", json, store.MaxOutputBytes)
	if err != nil {
		return c.DropOutput(err.Error())
	}
	return c.call(spincall.Request{Verb: spincall.SetOutput, JSON: output})
}

// DropOutput marks the signal as having had an output that could not be stored.
func (c Caller) DropOutput(why string) error {
	return c.call(spincall.Request{Verb: spincall.DropOutput, Text: why})
}

// SaveCheckpoint returns once what json holds is stored.
func (c Caller) SaveCheckpoint(json io.Reader) error {
	checkpoint, err := readJSON("the checkpoint", json, store.MaxCheckpointBytes)
	if err != nil {
		return err
	}
	return c.call(spincall.Request{Verb: spincall.SaveCheckpoint, JSON: checkpoint})
}

// PrintCheckpoint prints the latest checkpoint, if there is one.
func (c Caller) PrintCheckpoint() error {
	return c.call(spincall.Request{Verb: spincall.LoadCheckpoint})
}

// ReportProgress says how far the spin has got.
func (c Caller) ReportProgress(p store.Progress) error {
	return c.call(spincall.Request{Verb: spincall.ReportProgress, Done: p.Done, Total: p.Total, Text: p.Note})
}

// Snooze asks for the signal to be put off when the handler exits.
func (c Caller) Snooze(delay time.Duration) error {
	return c.call(spincall.Request{Verb: spincall.Snooze, Delay: delay})
}

// Throttle is [Caller.Snooze], and also holds back the signal's group, or else its queue, for as long.
func (c Caller) Throttle(delay time.Duration) error {
	return c.call(spincall.Request{Verb: spincall.Throttle, Delay: delay})
}

func (c Caller) call(req spincall.Request) error {
	reply, err := c.ask(req)
	if err != nil {
		return err
	}
	return c.show(reply)
}

func (c Caller) ask(req spincall.Request) (spincall.Reply, error) {
	client, err := spincall.Dial(c.Variable)
	if err != nil {
		return spincall.Reply{}, err
	}
	defer client.Close()
	return client.Ask(req)
}

func (c Caller) show(reply spincall.Reply) error {
	if reply.Warning != "" {
		c.warn(reply.Warning)
	}
	if len(reply.Stdout) == 0 {
		return nil
	}
	_, err := c.Stdout.Write(reply.Stdout)
	return err
}

func (c Caller) warn(message string) { fmt.Fprintln(c.Stderr, "spindle:", text.Escape(message)) }

// readJSON leaves out a byte order mark and the space around the value. It reads to the
// end however much there is, since a writer that was cut off would fail its pipeline.
func readJSON(what string, r io.Reader, limit int) ([]byte, error) {
	start := &head{limit: spincall.MaxDataBytes}
	size, err := io.Copy(start, r)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", what, err)
	}
	json := bytes.Trim(bytes.TrimPrefix(start.kept, []byte("\ufeff")), " \t\r\n")
	switch {
	case size > int64(len(start.kept)) || len(json) > limit:
		return nil, &spincall.Refusal{Reason: fmt.Sprintf("%s is %d bytes long; the limit is %d KiB", what, size, limit>>10), Permanent: true}
	case len(json) == 0:
		return nil, &spincall.Refusal{Reason: what + " is empty, which is not JSON", Permanent: true}
	}
	return json, nil
}

// A head keeps the start of what is written to it.
type head struct {
	limit int
	kept  []byte
}

func (h *head) Write(p []byte) (int, error) {
	h.kept = append(h.kept, p[:min(len(p), h.limit-len(h.kept))]...)
	return len(p), nil
}

// Argument returns a reader of arg, or of the standard input if arg is "-".
func (c Caller) Argument(arg string) io.Reader {
	if arg == "-" {
		return c.Stdin
	}
	return strings.NewReader(arg)
}
