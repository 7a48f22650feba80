package worker

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/signal-spindle/spindle/internal/spincall"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// printInputs prints a line of JSON for each dependency: all that is known of it if whole is set, and
// otherwise its output or null. In that form nothing would show that an output was dropped, so it is an error.
func (c *commandCalls) printInputs(ctx context.Context, stdout io.Writer, whole bool) error {
	buffered := bufio.NewWriterSize(stdout, 64<<10)
	lines := json.NewEncoder(buffered)
	lines.SetEscapeHTML(false)
	var dropped error
	printed := 0
	for input, err := range c.spin.Inputs(ctx) {
		switch {
		case err != nil:
		case whole:
			err = lines.Encode(input)
		default:
			err = lines.Encode(input.Output)
			if input.OutputDropped != "" && dropped == nil {
				dropped = Permanent(fmt.Errorf("the output of %s was dropped, and null stands for it: %s", nameInput(printed, input), input.OutputDropped))
			}
		}
		if err != nil {
			return err
		}
		printed++
	}
	return cmp.Or(buffered.Flush(), dropped)
}

// maxFollowUpBytes bounds what is read for one call. It leaves room for the most payloads that the store takes, in base64.
const maxFollowUpBytes = 4 * store.MaxWholeBytes

// followUp adds all the follow-ups that the caller sends, or none.
func (c *commandCalls) followUp(ctx context.Context, from io.Reader) error {
	limited := &io.LimitedReader{R: from, N: maxFollowUpBytes}
	decoder := json.NewDecoder(limited)
	var reqs []store.Request
	var places []string
	var load wire.Load
	for {
		var sent spincall.Submission
		switch err := decoder.Decode(&sent); {
		case limited.N == 0:
			return Permanent(fmt.Errorf("the follow-ups come to more than %d MiB", maxFollowUpBytes>>20))
		case errors.Is(err, io.EOF):
			return placeRefusal(c.spin.FollowUp(ctx, reqs...), places)
		case err != nil:
			return fmt.Errorf("read the follow-ups: %w", err)
		}
		req, err := wire.Decode(sent.Fields, store.Request{Payload: sent.Payload})
		if err != nil {
			return Permanent(fmt.Errorf("%s: %w", sent.Place, err))
		}
		if excess := load.Add(req); excess != "" {
			return Permanent(errors.New("the follow-ups have " + excess))
		}
		reqs, places = append(reqs, req), append(places, sent.Place)
	}
}

// placeRefusal names a request that the store refused as the command's author knows it.
func placeRefusal(err error, places []string) error {
	if refused, ok := errors.AsType[*store.RequestError](err); ok && refused.Index < len(places) {
		return Permanent(fmt.Errorf("%s: %w", places[refused.Index], refused.Err))
	}
	return err
}
