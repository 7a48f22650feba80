// Package logs lets Spindle, which writes to zerolog, write to a caller's slog.
package logs

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"

	"github.com/rs/zerolog"
)

// Pick returns a logger that writes to preferred, or own if preferred is nil.
func Pick(own zerolog.Logger, preferred *slog.Logger) zerolog.Logger {
	if preferred == nil {
		return own
	}
	to := bridge{preferred}
	return zerolog.New(to).Sample(to)
}

// A bridge turns zerolog's lines into records. As a sampler it spares the making of
// those that slog would drop.
type bridge struct{ log *slog.Logger }

func levelOf(level zerolog.Level) slog.Level {
	switch level {
	case zerolog.TraceLevel, zerolog.DebugLevel:
		return slog.LevelDebug
	case zerolog.InfoLevel:
		return slog.LevelInfo
	case zerolog.WarnLevel:
		return slog.LevelWarn
	}
	return slog.LevelError
}

func (b bridge) Sample(level zerolog.Level) bool {
	return b.log.Enabled(context.Background(), levelOf(level))
}

func (b bridge) Write(line []byte) (int, error) { return b.WriteLevel(zerolog.NoLevel, line) }

func (b bridge) WriteLevel(level zerolog.Level, line []byte) (int, error) {
	var message string
	var attributes []slog.Attr
	fields := json.NewDecoder(bytes.NewReader(line))
	_, _ = fields.Token() // the opening brace
	for fields.More() {
		token, _ := fields.Token()
		var raw json.RawMessage
		if err := fields.Decode(&raw); err != nil {
			return 0, err
		}
		switch name, _ := token.(string); name {
		case zerolog.LevelFieldName:
		case zerolog.MessageFieldName:
			message = valueOf(raw).String()
		default:
			attributes = append(attributes, slog.Attr{Key: name, Value: valueOf(raw)})
		}
	}
	b.log.LogAttrs(context.Background(), levelOf(level), message, attributes...)
	return len(line), nil
}

// valueOf keeps a whole number whole.
func valueOf(raw json.RawMessage) slog.Value {
	if whole, err := json.Number(raw).Int64(); err == nil {
		return slog.Int64Value(whole)
	}
	var value any
	_ = json.Unmarshal(raw, &value) // it was read as JSON
	return slog.AnyValue(value)
}
