package send

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"github.com/oklog/ulid/v2"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/input"
)

// usesRefs reports whether a request has a ref, or is after what is no id. That ref may be on a line that is broken.
func usesRefs(ref string, after []string) bool {
	return ref != "" || slices.ContainsFunc(after, func(name string) bool {
		_, err := ulid.ParseStrict(name)
		return err != nil
	})
}

// recordUsesRefs is usesRefs for a record that may be invalid.
func recordUsesRefs(record []byte) bool {
	if !mayNameRefs(record) {
		return false
	}
	var links struct {
		Ref   json.RawMessage
		After []string
	}
	_ = json.Unmarshal(record, &links) // a member of the wrong type is passed over
	hasRef := !slices.Contains([]string{"", `""`, "null"}, string(links.Ref))
	return hasRef || usesRefs("", links.After)
}

// mayNameRefs is a quick test, which only text that is sure to have neither field fails.
func mayNameRefs(text []byte) bool {
	text = bytes.ToLower(text)
	// The others are a letter written as an escape, and UTF-16.
	return slices.ContainsFunc([]string{`"ref"`, `"after"`, `\u004`, `\u005`, `\u006`, `\u007`, "\x00"}, func(sign string) bool {
		return bytes.Contains(text, []byte(sign))
	})
}

// hasRefs looks through the rest of a file, and leaves its offset as it was. It reports false for what
// it cannot read: the reading that follows reports that.
func hasRefs(ctx context.Context, file io.ReadSeeker) (bool, error) {
	start, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return false, nil // it is a pipe
	}
	found := true
	for _, look := range []func(context.Context, io.Reader) bool{skim, scan} {
		found = found && look(ctx, file)
		if _, err := file.Seek(start, io.SeekStart); err != nil {
			return false, err
		}
	}
	return found, nil
}

// skim spares most files the cost of being parsed twice.
func skim(ctx context.Context, r io.Reader) bool {
	const overlap = len(`"after"`)
	block := make([]byte, 1<<20)
	for kept := 0; ctx.Err() == nil; kept = copy(block, block[len(block)-overlap:]) {
		n, err := io.ReadFull(r, block[kept:])
		if mayNameRefs(block[:kept+n]) {
			return true
		}
		if err != nil {
			break
		}
	}
	return false
}

func scan(ctx context.Context, r io.Reader) bool {
	reader := input.NewReader(r, maxRecordBytes)
	for ctx.Err() == nil {
		record, err := reader.Next()
		if _, skipped := errors.AsType[*input.BadRecordError](err); err != nil && !skipped {
			break
		}
		if recordUsesRefs(record.JSON) {
			return true
		}
	}
	return false
}
