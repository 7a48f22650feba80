package send

import (
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sync/semaphore"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/input"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// ErrSharedKey means that the defaults have an idempotency key, and the input several records. None was stored.
var ErrSharedKey = errors.New(`--idempotency-key names one submission, but the input has more: give each record an "idempotencyKey" of its own`)

// An item is a record on its way. Its status is empty until its fate is known.
type item struct {
	Result
	request store.Request
}

func (it item) size() int64 {
	r := it.request
	size := len(r.Payload) + len(r.Fingerprint) + len(r.Target) + len(r.Kind) + len(r.IdempotencyKey)
	for name, value := range r.Labels {
		size += len(name) + len(value)
	}
	return int64(size)
}

// read sends the records of r to items, as far ahead as held allows.
func read(ctx context.Context, r io.Reader, defaults store.Request, items chan<- item, held *semaphore.Weighted) error {
	reader := input.NewReader(r, maxRecordBytes)
	for n := 1; ; n++ {
		record, err := reader.Next()
		it := item{Result: Result{Position: Position{Record: n, Line: record.Line}}}
		switch bad, skipped := errors.AsType[*input.BadRecordError](err); {
		case skipped:
			it.Line, it.EndLine, it.Status, it.Error = bad.Line, bad.EndLine, Refused, bad.Cause
		case err == io.EOF: //nolint:errorlint // a StoppedError may wrap one
			return nil
		case err != nil:
			return err
		default:
			it.request, err = wire.Decode(record.JSON, defaults)
			if err != nil {
				it.refuse(err)
			}
		}
		if defaults.IdempotencyKey != "" {
			if err := requireEnd(reader); err != nil {
				return err
			}
		}
		if err := held.Acquire(ctx, it.size()); err != nil {
			return err
		}
		select {
		case items <- it:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// requireEnd waits for the end of the input, and returns [ErrSharedKey] if anything comes before it.
func requireEnd(reader *input.Reader) error {
	_, err := reader.Next()
	switch stopped, broken := errors.AsType[*input.StoppedError](err); {
	case broken:
		// It is not wrapped: its line would be taken for the first that was not submitted.
		return fmt.Errorf("--idempotency-key needs the input to end after one record: %s", stopped.Error())
	case errors.Is(err, io.EOF):
		return nil
	}
	return ErrSharedKey
}
