package logs_test

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/internal/logs"
)

func TestLinesReachSlogWithTheirLevelAndFields(t *testing.T) {
	var out strings.Builder
	timeless := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}
	log := logs.Pick(zerolog.Nop(), slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{ReplaceAttr: timeless})))
	log = log.With().Str("worker", "w").Logger()

	require.False(t, log.Debug().Enabled())
	log.Warn().Int64("fence", 1<<60+1).Err(errors.New("two\nlines")).Strs("queues", []string{"a", "b"}).Msg("spin failed")
	require.Equal(t, `level=WARN msg="spin failed" worker=w fence=1152921504606846977 error="two\nlines" queues="[a b]"`+"\n", out.String())
}
